"""What the benchmark's and the soaks' command lines share."""

import argparse
import contextlib
import math
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from benchmarks.rig import OURS, Rig
from tests.support.s3 import minio_server

_Number = TypeVar("_Number", int, float)


def positive(kind: Callable[[str], _Number]) -> Callable[[str], _Number]:
    def positive_number(text: str) -> _Number:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError("expected a number above 0")
        return value

    return positive_number


def add_logs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the processes' logs here")


@contextlib.contextmanager
def our_rig(logs: Path | None) -> Iterator[Rig]:
    """A rig with a MinIO of its own. Ctrl-C and SIGTERM leave no process or file behind."""
    if not shutil.which("minio"):
        sys.exit("minio is not on PATH; conda-forge has it as minio-server")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    if logs:
        logs.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix="bench") as folder, minio_server(folder) as s3:
            yield Rig(OURS, s3, (logs or Path(folder)).resolve())
    except KeyboardInterrupt:
        sys.exit(130)
