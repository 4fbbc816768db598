"""Log files, made of recorded lines."""

import functools
from pathlib import Path

from benchmarks.events import RECORDING


@functools.cache
def _recorded() -> bytes:
    return b"".join(path.read_bytes() for path in sorted((RECORDING / "logs").glob("*.log")))


def append(path: Path, size: int) -> None:
    """Adds `size` bytes. Each piece names its file and place, so a misplaced one is noticed."""
    text = _recorded()
    with path.open("ab") as file:
        end = file.tell() + size
        while left := end - file.tell():
            start = file.tell() % len(text)
            label = f"{path.name} at {file.tell()}\n".encode()
            file.write((label + text[start : start + left])[:left])


def worker_log(number: int) -> str:
    return f"worker-{number:056x}-02000000-{1000 + number}.out"


def plant(folder: Path, sizes: dict[str, int]) -> None:
    """Writes the logs aside and then moves them in, so that all appear nearly at once."""
    aside = folder.with_name("aside")
    aside.mkdir(exist_ok=True)
    for name, size in sizes.items():
        append(aside / name, size)
    for name in sizes:
        (aside / name).rename(folder / name)
