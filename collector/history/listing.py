"""The list of sessions, as `collector ls` and the server's first page show it."""

from collections.abc import AsyncGenerator, Iterable, Mapping

from collector.common.text import printable
from collector.format.layout import SessionKeys
from collector.history import catalog, fetching
from collector.history.summary import summarize
from collector.history.values import Json
from collector.stores.base import Store

NAME_HEADINGS = ("Namespace", "Cluster", "Owner", "Session")
FACT_HEADINGS = ("Start (UTC)", "Duration", "Nodes", "Ended")


def containing(sessions: Iterable[SessionKeys], text: str) -> list[SessionKeys]:
    return [
        keys
        for keys in sessions
        if text in catalog.short_address(keys) or text in catalog.owned_address(keys)
    ]


def rows(
    store: Store, sessions: Iterable[SessionKeys], addresses: Mapping[SessionKeys, str]
) -> AsyncGenerator[Json, None]:
    """One for each session, in order and as soon as it is known."""

    async def row(keys: SessionKeys) -> Json:
        return (await summarize(store, keys)).as_json(addresses[keys])

    return fetching.in_order(sessions, row)


def name_cells(keys: SessionKeys) -> list[str]:
    cluster = keys.cluster
    owner = f"{cluster.owner_kind}/{cluster.owner_name}" if cluster.owner_kind else "-"
    return [printable(text) for text in (cluster.namespace, cluster.name, owner, keys.name)]


def fact_cells(row: Json) -> list[str]:
    start, seconds = row["started_at"], row["duration_seconds"]
    return [
        f"{start:%Y-%m-%d %H:%M:%S}" if start else "-",
        "-" if seconds is None else duration(seconds),
        str(row["nodes"]),
        row["ending"],
    ]


def duration(seconds: int) -> str:
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
