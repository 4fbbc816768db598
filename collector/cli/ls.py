"""`collector ls`: the stored sessions."""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Sequence

import msgspec

from collector.cli.commands import chosen_store, command_parser
from collector.format.layout import SessionKeys
from collector.history import catalog, listing
from collector.history.progress import Progress
from collector.history.values import Json

_FACT_WIDTHS = (19, 8, 5, 0)


def main(argv: list[str]) -> int:
    parser = command_parser("ls")
    parser.add_argument("text", nargs="?", default="", help="part of a cluster, owner or session")
    parser.add_argument("--limit", type=int, metavar="N", help="only the newest N")
    parser.add_argument("--json", action="store_true", help="print a JSON array")
    options = parser.parse_args(argv)
    if options.limit is not None and options.limit < 1:
        parser.error("--limit must be at least 1")
    asyncio.run(_list(options))
    return 0


async def _list(options: argparse.Namespace) -> None:
    async with chosen_store(options.store) as store:
        addresses = catalog.addresses(await catalog.list_sessions(store))
        sessions = listing.containing(addresses, options.text)[: options.limit]
        async with contextlib.aclosing(listing.rows(store, sessions, addresses)) as rows:
            if options.json:
                await _print_json(sessions, rows)
            elif sessions:
                await _print_table(sessions, rows)
            else:
                matching = f" matches {options.text!r}" if options.text else ""
                print(f"collector: no session in {store.location}{matching}", file=sys.stderr)


async def _print_json(sessions: Sequence[SessionKeys], rows: AsyncIterator[Json]) -> None:
    found = []
    with Progress("reading manifests") as progress:
        progress.expect(len(sessions))
        async for row in rows:
            found.append(row)
            progress.advance()
    print(msgspec.json.format(msgspec.json.encode(found)).decode())


async def _print_table(sessions: Sequence[SessionKeys], rows: AsyncIterator[Json]) -> None:
    # The markers give the width of every column, so each row can be printed as it arrives.
    names = [listing.name_cells(keys) for keys in sessions]
    widths = [max(map(len, column)) for column in zip(listing.NAME_HEADINGS, *names, strict=True)]

    def show(cells: Sequence[str]) -> None:
        print("  ".join(map(str.ljust, cells, (*widths, *_FACT_WIDTHS))), flush=True)

    show([heading.upper() for heading in (*listing.NAME_HEADINGS, *listing.FACT_HEADINGS)])
    for cells in names:
        show([*cells, *listing.fact_cells(await anext(rows))])
