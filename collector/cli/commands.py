"""What all subcommands share."""

import argparse
import contextlib
import os
import sys
from collections.abc import AsyncIterator

from collector.settings import load_store
from collector.stores import open_store
from collector.stores.base import Store

COMMANDS = {
    "ls": "list the stored sessions",
    "replay": "serve Ray's dashboard for the stored sessions",
    "timeline": "write a session's tasks as a Chrome trace",
    "metrics": "show or export a session's metrics",
    "doctor": "check this pod's settings, Ray and the store",
    "snapshot": "store a node or a copied session folder in one pass",
}


class CommandError(Exception):
    """The command cannot do its job. The message is one line, and the exit status is 1."""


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
