"""`collector timeline`: a session's tasks as a Chrome trace."""

import argparse
import asyncio
import logging
import sys
from pathlib import Path

from collector.cli.commands import CommandError, chosen_store, command_parser
from collector.common.text import counted
from collector.history import catalog
from collector.history.errors import BadParameter, Unknown
from collector.history.session import Session
from collector.history.timeline import Trace, find_job


def main(argv: list[str]) -> int:
    parser = command_parser("timeline")
    parser.add_argument("session", help="a name, a unique part of one, or `latest`")
    parser.add_argument("--job", metavar="ID", help="only this job: a job id or a submission id")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="the file, or - for standard output "
        "(default: standard output, or timeline-SESSION.json if that is a terminal)",
    )
    options = parser.parse_args(argv)
    logging.basicConfig(format="collector: %(message)s")
    name, trace, notes = asyncio.run(_load(options))
    output = options.output or (f"timeline-{name}.json" if sys.stdout.isatty() else "-")
    if output == "-":
        sys.stdout.buffer.writelines(trace)
    else:
        _save(trace, Path(output))
        notes.append(f"Wrote {counted(trace.spans, 'span')} to {output}; Perfetto opens it.")
    if not trace.spans:
        notes.append(
            "No spans were stored. Ray pushes them only if its EXPOSABLE_EVENT_TYPES "
            "has TASK_PROFILE_EVENT."
        )
    for note in filter(None, notes):
        print(f"collector: {note}", file=sys.stderr)
    return 0


async def _load(options: argparse.Namespace) -> tuple[str, Trace, list[str]]:
    async with chosen_store(options.store) as store:
        session = Session(store, await catalog.find_session(store, options.session))
        history, summary = await session.history(), await session.summary()
    try:
        job = find_job(history, options.job) if options.job is not None else None
    except (BadParameter, Unknown) as error:
        raise CommandError(str(error)) from error
    ending = "" if summary.ending in ("complete", "unknown") else summary.sentence
    return session.keys.name, Trace(history, job), [ending, session.problems.sentence]


def _save(trace: Trace, path: Path) -> None:
    try:
        with path.open("wb") as file:
            file.writelines(trace)
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from error
