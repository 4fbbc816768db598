"""What all subcommands share."""

import argparse
import contextlib
import os
import sys
from collections.abc import AsyncIterator

from collector.settings import load_store
from collector.stores import open_store
from collector.stores.base import Store

# Grouped by what a user is doing, in the order of the README.
_GROUPS = {
    "try it": {
        "ls": "list the stored sessions",
        "replay": "serve Ray's dashboard for the stored sessions",
    },
    "deploy it": {
        "doctor": "check this pod's settings, Ray and the store",
        "snapshot": "store a node, or a copy of Ray's folder, in one pass",
    },
    "find out why a job failed": {
        "jobs": "list and search the jobs of all sessions",
        "why": "say why a job failed, and what to try",
        "logs": "print the log of a job, task, actor or node",
        "grep": "search a session's logs",
    },
    "run it for a team": {
        "export": "write a session, or one job, as a zip file to share",
        "prune": "delete old sessions",
        "repair": "make a killed node's objects whole, for other readers of the store",
    },
    "look something up": {
        "sql": "query a session's tasks, actors, nodes and metrics",
        "metrics": "show or export a session's metrics",
        "timeline": "write a session's tasks as a Chrome trace",
    },
}
COMMANDS = {name: about for group in _GROUPS.values() for name, about in group.items()}


class CommandError(Exception):
    """The command cannot do its job. The message is one line, and the exit status is 1."""


def overview() -> str:
    """The commands, for `collector --help`."""
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"  {name:<10}{about}" for name, about in group.items())])
        for title, group in _GROUPS.items()
    )


def command_parser(name: str) -> argparse.ArgumentParser:
    """A parser for a subcommand, with `--store`."""
    parser = argparse.ArgumentParser(
        prog=f"collector {name}", description=COMMANDS[name], allow_abbrev=False
    )
    parser.add_argument(
        "--store",
        help="a folder, or s3://, gs://, az:// or oss://BUCKET[/PREFIX] "
        "(default: the daemon's store variables)",
    )
    return parser


@contextlib.asynccontextmanager
async def chosen_store(url: str | None) -> AsyncIterator[Store]:
    """The store named by `--store`, or else by the environment."""
    settings, warnings = load_store(os.environ, url)
    for warning in warnings:
        print(f"collector: {warning}", file=sys.stderr)
    store = open_store(settings)
    try:
        yield store
    finally:
        await store.close()
