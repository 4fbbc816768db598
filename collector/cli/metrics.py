"""`collector metrics`: a session's stored metrics as a table, a picture or an export."""

import argparse
import asyncio
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from collector.cli.commands import CommandError, chosen_store, command_parser
from collector.format.layout import SessionKeys
from collector.history.catalog import find_session
from collector.history.metrics import loading, openmetrics, rllib, rllib_report, table, tabular
from collector.history.metrics.selection import Selection
from collector.history.metrics.series import Metrics, Series
from collector.history.progress import Progress


def main(argv: list[str]) -> int:
    options = _options(argv)
    if options.plot and importlib.util.find_spec("matplotlib") is None:
        raise CommandError(
            "--plot needs matplotlib: run `pip install '.[plot]'` in the collector's source folder"
        )
    selection = Selection([f"{rllib.PREFIX}*"] if options.rllib else options.match or ["*"])
    keys, metrics = asyncio.run(_load(options, selection))
    for what, count in sorted(metrics.skipped.items()):
        print(f"collector: skipped {what}: {count}", file=sys.stderr)
    series = selection.of(metrics.series, buckets=options.rllib or options.format != "table")
    if not any(metrics.scrapes.values()):
        raise CommandError(f"no scrape of {keys.name} can be read")
    if options.rllib:
        _show_rllib(options, keys, series)
    elif series:
        _show_series(options, keys, metrics, series)
    else:
        raise CommandError(
            f"no stored metric of {keys.name} matches {','.join(options.match or '*')!r}; "
            "a glob covers a whole name, as in 'ray_node_*' or '*cpu*'"
        )
    return 0


def _options(argv: list[str]) -> argparse.Namespace:
    parser = command_parser("metrics")
    parser.add_argument("session", metavar="SESSION", help="a name, a unique part, or `latest`")
    view = parser.add_mutually_exclusive_group()
    view.add_argument(
        "--match",
        metavar="GLOB",
        action="extend",
        type=lambda text: [glob.strip() for glob in text.split(",")],
        help="only these metrics; comma-separated or repeated",
    )
    view.add_argument("--rllib", action="store_true", help="show where training time went")
    parser.add_argument(
        "--format",
        choices=("table", "openmetrics", "csv", "json"),
        default="table",
        help="what to write to standard output (default: table)",
    )
    parser.add_argument("--plot", metavar="FILE", type=Path, help="also draw a .png or .svg")
    options = parser.parse_args(argv)
    if options.plot and options.plot.suffix.lower() not in (".png", ".svg"):
        parser.error(f"--plot takes a .png or .svg file, not {options.plot}")
    if options.rllib and options.format == "openmetrics":
        parser.error("--rllib has no OpenMetrics form; for its samples use --match 'ray_rllib_*'")
    return options


async def _load(options: argparse.Namespace, selection: Selection) -> tuple[SessionKeys, Metrics]:
    async with chosen_store(options.store) as store:
        keys = await find_session(store, options.session)
        objects = await loading.list_objects(store, keys)
        if not objects:
            raise CommandError(
                f"{keys.name} has no stored metrics: its collector had "
                "RAY_COLLECTOR_METRICS_INTERVAL=0, could not scrape Ray, or was KubeRay's"
            )
        with Progress("reading metrics") as progress:
            return keys, await loading.load(store, objects, selection.wants, progress)


def _show_series(
    options: argparse.Namespace, keys: SessionKeys, metrics: Metrics, series: list[Series]
) -> None:
    if options.plot:
        from collector.history.metrics import plot

        drawn = Selection(options.match or ["*"]).of(series, buckets=False)
        if (names := len({one.name for one in drawn})) > plot.MAX_PANELS:
            raise CommandError(
                f"{names} metrics are too many for one picture; "
                f"choose up to {plot.MAX_PANELS} with --match, as in --match 'ray_node_mem_*'"
            )
        _save(options.plot, plot.render(plot.of_series(drawn, _title(keys)), _kind(options.plot)))
    if options.format == "table":
        ascii_only = not sys.stdout.encoding.lower().startswith("utf")
        _print(table.lines(metrics, series, ascii_only=ascii_only))
    elif options.format == "openmetrics":
        _write(openmetrics.text(series, keys.cluster.name))
    else:
        _write(tabular.csv_text(series) if options.format == "csv" else tabular.json_text(series))


def _show_rllib(options: argparse.Namespace, keys: SessionKeys, series: list[Series]) -> None:
    runs = rllib.runs(series)
    if not runs:
        raise CommandError(
            f"{keys.name} has no RLlib metrics: it trained nothing for as long as one scrape "
            "interval, or RAY_COLLECTOR_METRICS_MATCH left out ray_rllib_*"
        )
    if options.plot:
        from collector.history.metrics import plot

        _save(options.plot, plot.render(plot.of_runs(runs, _title(keys)), _kind(options.plot)))
    if options.format == "table":
        _print(rllib_report.lines(runs))
    else:
        _write((rllib_report.csv_text if options.format == "csv" else rllib_report.json_text)(runs))


def _title(keys: SessionKeys) -> str:
    return f"{keys.cluster.namespace}/{keys.cluster.name}  {keys.name}"


def _kind(path: Path) -> str:
    return path.suffix[1:].lower()


def _save(path: Path, picture: bytes) -> None:
    try:
        path.write_bytes(picture)
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from error
    print(f"collector: wrote {path}", file=sys.stderr)


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        sys.stdout.buffer.write(f"{line}\n".encode(sys.stdout.encoding, "replace"))


def _write(pieces: Iterable[str]) -> None:
    # These formats are UTF-8 with bare newlines, whatever the terminal's are.
    sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
