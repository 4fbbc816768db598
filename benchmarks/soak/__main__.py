"""Runs the real daemon under load against MinIO, and exits 1 if anything is lost or leaks."""

import argparse
import io
import sys

from benchmarks import report
from benchmarks.options import add_logs_option, our_rig, positive
from benchmarks.process import RunFailed
from benchmarks.rig import GZIP
from benchmarks.soak import kill, memory, node_kill
from benchmarks.soak.bed import bed


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    soaks = parser.add_subparsers(dest="soak", required=True)
    steady = soaks.add_parser("memory", help=memory.__doc__)
    steady.add_argument("--minutes", type=positive(float), default=60)
    killing = soaks.add_parser("kill", help=kill.__doc__)
    killing.add_argument("--kills", type=positive(int), default=200)
    killing.add_argument("--node-kills", type=positive(int), default=20, help=node_kill.__doc__)
    killing.add_argument("--seed", type=int, default=0, help="chooses the length of each life")
    for soak in (steady, killing):
        soak.add_argument("--gzip", action="store_true", help="compress event objects")
        add_logs_option(soak)
    return parser.parse_args()


def main() -> int:
    options = _parse()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # to follow a redirected run
    print(report.machine())
    env = (GZIP if options.gzip else {}) | (kill.HURRIED if options.soak == "kill" else {})
    try:
        with our_rig(options.logs) as rig, bed(rig, env) as ready:
            if options.soak == "kill":
                kill.soak(ready, options.kills, options.seed)
                node_kill.soak(rig, options.node_kills, options.seed)
            else:
                memory.soak(ready, options.minutes)
    except RunFailed as error:
        print(f"FAILED: {error}")
        return 1
    print("PASSED")
    return 0


if __name__ == "__main__":
    sys.exit(main())
