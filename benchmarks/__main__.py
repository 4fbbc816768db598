"""Measures the collector, and KubeRay's in turn if given. A run counts only if nothing is lost."""

import argparse
import dataclasses
import json
import os
import shutil
import sys
import time
from pathlib import Path

from benchmarks import report, throttle
from benchmarks.options import add_logs_option, our_rig, positive
from benchmarks.process import RunFailed
from benchmarks.rig import OURS, Rig, Side
from benchmarks.rows import all_rows

ROWS = all_rows()


def _program(text: str) -> tuple[str, ...]:
    if not (path := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return (os.path.abspath(path),)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:16}{row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="default: all")
    add("--kuberay-collector", type=_program, default=(), metavar="PATH")
    add("--kuberay-server", type=_program, default=(), metavar="PATH", help="for the replay row")
    add("--repeats", type=positive(int), default=1, help="runs of each row and side (default: 1)")
    add(
        "--scale",
        type=positive(float),
        default=1.0,
        help="below 1, shrinks all rows; above, grows those marked (scales), for our side only",
    )
    add("--millicores", type=positive(int), help="hold each collector to this CPU limit, as 200")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
    add_logs_option(parser)
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row {unknown[0]}; choose from {', '.join(ROWS)}")
    if options.scale > 1 and (options.kuberay_collector or options.kuberay_server):
        parser.error("KubeRay's programs stall or run out of memory at a --scale above 1")
    if options.millicores and options.millicores < 10:
        parser.error("the least --millicores is 10")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"{options.json.parent} is not a folder")
    return options


def _run(name: str, rig: Rig, runs: report.Runs) -> None:
    print(f"{name}, {rig.side.name} ... ", end="", file=sys.stderr, flush=True)
    started = time.monotonic()
    try:
        runs.counted.append(ROWS[name](rig))
        outcome = "counted"
    except RunFailed as error:
        runs.failures.append(str(error))
        outcome = "not counted"
    print(f"{outcome} ({time.monotonic() - started:.0f} s)", file=sys.stderr)


def main() -> int:
    options = _parse()
    kuberay = Side("kuberay", options.kuberay_collector, options.kuberay_server)
    cores = options.millicores and options.millicores / 1000
    results: report.Results = {}
    with our_rig(options.logs) as base:
        for name in options.rows or ROWS:
            has_theirs = kuberay.server if name == "replay" else kuberay.collector
            for side in ([OURS, kuberay] if has_theirs else [OURS]) * options.repeats:
                rig = dataclasses.replace(base, side=side, scale=options.scale, cores=cores)
                _run(name, rig, results.setdefault(name, {}).setdefault(side.name, report.Runs()))
    setup = {
        "machine": report.machine(),
        "repeats": options.repeats,
        "scale": options.scale,
        "cpu_limit": f"{options.millicores}m by {throttle.method()}" if cores else "none",
    }
    print("; ".join(f"{key}: {value}" for key, value in setup.items()), end="\n\n")
    print(report.table(results))
    if options.json:
        document = {**setup, "rows": report.as_json(results)}
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    return int(any(sides[OURS.name].failures for sides in results.values()))


if __name__ == "__main__":
    sys.exit(main())
