"""The routes that feed the node, actor, job and event pages of Ray's UI."""

import asyncio

from aiohttp import web

from collector.history import actors, jobs, log_records, metrics, nodes
from collector.history.errors import BadParameter, Unknown
from collector.history.session import Session
from collector.history.values import Json, to_datetime
from collector.replay.routing import SessionRoutes, moment, own_uri, plain, raw_id, wrapped
from collector.replay.views import cluster_status, node_views, resources

routes = SessionRoutes()


@routes.get("nodes")
async def node_summary(request: web.Request, session: Session) -> web.Response:
    view, at = request.query.get("view", ""), moment(request)
    if view.lower() not in ("summary", "hostnamelist"):
        raise BadParameter(f"view must be summary or hostNameList, not {view!r}")
    found = await _nodes_at(session, at)
    if view.lower() == "hostnamelist":
        # Ray lists only living nodes. That list would be empty for a dead cluster, so we list all.
        names = {node.hostname or node.name for node in found if at is None or not node.death}
        return wrapped("Node hostname list fetched.", hostNameList=sorted(names - {""}))
    history = await session.history()
    living = actors.list_actors(history, at)
    used = await resources.in_use(history.tasks, living, at)
    return wrapped(
        "Node summary fetched.",
        summary=await _described(session, found, at),
        nodeLogicalResources={node.id: resources.of_node(node, used) for node in found},
    )


@routes.get("nodes/{id}")
async def node_detail(request: web.Request, session: Session) -> web.Response:
    at, wanted = moment(request), request.match_info["id"].lower()
    found = [node for node in await _nodes_at(session, at) if node.id == wanted]
    if not found:
        raise Unknown(f"the session has no node {wanted!r}{' at that time' if at else ''}")
    [detail] = await _described(session, found, at)
    hosted = {
        actor.id: actor.for_ui(nodes.addresses(found))
        for actor in actors.list_actors(await session.history(), at)
        if actor.place.node_id.hex() == wanted
    }
    return wrapped("Node details fetched.", detail={"workers": []} | detail | {"actors": hosted})


async def _nodes_at(session: Session, at: int | None) -> list[nodes.Node]:
    found = await nodes.list_nodes(session)
    return found if at is None else [then for node in found if (then := node.at(at))]


async def _described(session: Session, found: list[nodes.Node], at: int | None) -> list[Json]:
    if at is None:
        return [node_views.for_ui(node, None, {}) for node in found]
    usage = await metrics.node_usage(session, to_datetime(at))
    return [
        node_views.for_ui(node, at, {} if node.death else usage.get(node.id, {})) for node in found
    ]


@routes.get("logical/actors")
async def all_actors(request: web.Request, session: Session) -> web.Response:
    addresses = nodes.addresses(await nodes.list_nodes(session))
    found = actors.list_actors(await session.history())
    if "ids" in request.query:
        wanted = set(request.query["ids"].lower().split(","))
        found = [actor for actor in found if actor.id in wanted]
    shown = await asyncio.to_thread(lambda: {actor.id: actor.for_ui(addresses) for actor in found})
    return wrapped("All actors fetched.", actors=shown)


@routes.get("logical/actors/{id}")
async def one_actor(request: web.Request, session: Session) -> web.Response:
    actor = await find_actor(session, request.match_info["id"])
    addresses = nodes.addresses(await nodes.list_nodes(session))
    return wrapped("Actor details fetched.", detail=actor.for_ui(addresses))


async def find_actor(session: Session, text: str) -> actors.Actor:
    actor = actors.find_actor(await session.history(), raw_id("an actor id", text))
    if actor is None:
        raise Unknown(f"the session has no actor {text}")
    return actor


@routes.get("api/jobs/", "api/jobs")
async def all_jobs(request: web.Request, session: Session) -> web.Response:
    return plain((await jobs.list_jobs(session))[::-1])


@routes.get("api/jobs/{id}")
async def one_job(request: web.Request, session: Session) -> web.Response:
    return plain(await jobs.find_job(session, request.match_info["id"]))


@routes.get("events")
async def events(request: web.Request, session: Session) -> web.Response:
    grouped, job = (
        log_records.by_job(await log_records.cluster_events(session)),
        request.query.get("job_id"),
    )
    if job is None:
        return wrapped("All events fetched.", events=grouped)
    if job not in grouped:
        await jobs.find_job(session, job)
    return wrapped("Job events fetched.", jobId=job, events=grouped.get(job, []))


@routes.get("api/cluster_status")
async def status(request: web.Request, session: Session) -> web.Response:
    if stored := await session.answer(own_uri(request)):
        return plain(stored)
    if request.query.get("format") == "1":
        report = await cluster_status.last_report(session, await nodes.list_nodes(session))
        return wrapped("Got formatted cluster status.", clusterStatus=report)
    return wrapped(
        "Got cluster status.", autoscalingStatus=None, autoscalingError=None, clusterStatus=None
    )
