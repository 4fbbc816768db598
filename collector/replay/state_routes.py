"""Ray's state API, which `ray list`, `ray get` and `ray summary` use."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

from aiohttp import web

from collector.history import actors, jobs, log_records, nodes, timeline, workers
from collector.history.errors import BadParameter
from collector.history.session import Session
from collector.history.tables import Filter, Table, listing, row_table, truth
from collector.history.values import dig, objects_in
from collector.rayio import endpoints
from collector.replay.routing import (
    ROWS,
    SessionRoutes,
    number,
    own_uri,
    plain,
    streamed,
    wrapped,
    wrapped_rows,
)
from collector.replay.views import node_views, summaries, tasks

routes = SessionRoutes()

Item = TypeVar("Item")

_DEFAULT_LIMIT = 100
_MAX_LIMIT = 100_000
_GROUPS = row_table("placement_group_id name creator_job_id state", more_filters="is_detached")


@routes.get("api/v0/tasks")
async def task_list(request: web.Request, session: Session) -> web.StreamResponse:
    attempts = (await session.history()).attempts
    if truth("exclude_driver", request.query.get("exclude_driver", "true")):
        attempts = await asyncio.to_thread(tasks.without_drivers, attempts)
    return await _list(request, session, tasks.TASKS, attempts)


@routes.get("api/v0/tasks/summarize")
async def task_summary(request: web.Request, session: Session) -> web.Response:
    by, filters = request.query.get("summary_by", "func_name"), _filters(request)
    if by not in ("func_name", "lineage"):
        raise BadParameter(f"summary_by must be func_name or lineage, not {by!r}")
    history = await session.history()
    attempts = history.attempts
    names = {a.id: a.repr_name or a.definition.class_name for a in actors.list_actors(history)}

    def answer() -> web.Response:
        chosen = tasks.TASKS.select(tasks.without_drivers(attempts), filters)
        if by == "func_name":
            summary, shown = summaries.by_name(chosen), chosen
        else:
            shown = summaries.earliest(chosen)
            summary = summaries.by_lineage(shown, names)
        cut = f"Only the first {len(shown)} tasks are shown." if len(shown) < len(chosen) else ""
        return wrapped(result=listing(summary, total=len(chosen), matched=len(chosen), warning=cut))

    return await asyncio.to_thread(answer)


@routes.get("api/v0/tasks/timeline")
async def task_timeline(request: web.Request, session: Session) -> web.StreamResponse:
    download = truth("download", request.query.get("download") or "0")
    history, text = await session.history(), request.query.get("job_id")
    job = timeline.find_job(history, text) if text else None

    async def pieces() -> AsyncIterator[bytes]:
        for piece in timeline.Trace(history, job):
            yield piece
            await asyncio.sleep(0)

    name = f"timeline-{job.hex() if job else 'all'}-{session.keys.name}.json"
    return await streamed(request, pieces(), "application/json", name if download else "")


@routes.get("api/v0/actors")
async def actor_list(request: web.Request, session: Session) -> web.StreamResponse:
    rows = [actor.as_row() for actor in actors.list_actors(await session.history())]
    return await _list(request, session, actors.ACTORS, rows)


@routes.get("api/v0/actors/summarize")
async def actor_summary(request: web.Request, session: Session) -> web.Response:
    rows = [actor.as_row() for actor in actors.list_actors(await session.history())]
    chosen = actors.ACTORS.select(rows, _filters(request))
    return wrapped(result=listing(actors.by_class(chosen), total=len(rows), matched=len(chosen)))


@routes.get("api/v0/nodes")
async def node_list(request: web.Request, session: Session) -> web.StreamResponse:
    rows = [node_views.as_row(node) for node in await nodes.list_nodes(session)]
    return await _list(request, session, node_views.NODES, rows)


@routes.get("api/v0/jobs")
async def job_list(request: web.Request, session: Session) -> web.StreamResponse:
    return await _list(request, session, jobs.JOBS, await jobs.list_jobs(session))


@routes.get("api/v0/workers")
async def worker_list(request: web.Request, session: Session) -> web.StreamResponse:
    addresses = nodes.addresses(await nodes.list_nodes(session))
    rows = workers.list_workers(await session.history(), addresses)
    return await _list(request, session, workers.WORKERS, rows)


@routes.get("api/v0/placement_groups")
async def group_list(request: web.Request, session: Session) -> web.StreamResponse:
    stored = await session.answer(endpoints.PLACEMENT_GROUPS)
    rows = objects_in(dig(stored, "data", "result", "result"))
    return await _list(request, session, _GROUPS, rows)


@routes.get("api/v0/cluster_events")
async def event_list(request: web.Request, session: Session) -> web.StreamResponse:
    rows = [log_records.as_row(event) for event in await log_records.cluster_events(session)]
    return await _list(request, session, log_records.EVENTS, rows)


async def _list(
    request: web.Request, session: Session, table: Table[Item], items: Sequence[Item]
) -> web.StreamResponse:
    filters, limit = _filters(request), number(request, "limit", _DEFAULT_LIMIT)
    detail = truth("detail", request.query.get("detail", "false"))
    if limit > _MAX_LIMIT:
        raise BadParameter(f"limit must be at most {_MAX_LIMIT}, not {limit}")
    # Without events, the list may have been polled as an additional endpoint.
    if not items and (stored := await session.answer(own_uri(request))):
        return plain(stored)

    chosen = await asyncio.to_thread(table.select, items, filters)
    # Ray filters tasks at the source, and counts only those that pass.
    total = len(chosen if table is tasks.TASKS else items)
    rows = (table.row(item, detail) for item in chosen[:limit])
    return await wrapped_rows(request, rows, result=listing(ROWS, total=total, matched=len(chosen)))


def _filters(request: web.Request) -> list[Filter]:
    parts = [
        request.query.getall(f"filter_{part}", []) for part in ("keys", "predicates", "values")
    ]
    if len(set(map(len, parts))) > 1:
        raise BadParameter("each filter needs filter_keys, filter_predicates and filter_values")
    return list(map(Filter, *parts))
