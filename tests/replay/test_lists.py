"""The JSON lists of sessions and jobs, and what clients of KubeRay's server send."""

import asyncio
import json

from collector.cli import jobs, ls
from collector.format.layout import Cluster
from collector.rayio import endpoints
from tests.replay import stored as made
from tests.replay.serving import Viewer, viewing
from tests.replay.stored import HEAD, NAME, Stored


def add_jobs(stored, **statuses):
    stored.manifest()
    times = {"start_time": made.ns(1) // 10**6, "end_time": made.ns(2) // 10**6}
    listed = [{"submission_id": name, "status": status} for name, status in statuses.items()]
    stored.answer(endpoints.JOBS, [job | times for job in listed])


async def test_the_routes_give_the_commands_rows_and_one_address(stored, capsys):
    add_jobs(stored, first="SUCCEEDED")
    add_jobs(Stored(stored.root, NAME, Cluster("default", "demo", "rayjob", "x")), twin="FAILED")
    add_jobs(Stored(stored.root, NAME, Cluster("default", "alone", "rayjob", "y")), alone="FAILED")
    async with viewing(stored) as viewer:
        server = Viewer(viewer.client, "/")
        for command, route in ((ls, "api/sessions"), (jobs, "api/jobs/")):
            await asyncio.to_thread(command.main, ["--json", "--store", str(stored.root)])
            rows = await server.json(route)
            assert rows == json.loads(capsys.readouterr().out)
            clusters = {row["address"].split("/")[1] for row in rows}
            assert clusters == {"alone", "raycluster_demo", "rayjob_x_demo"}
            for address in (row["address"] for row in rows):
                assert (await server.json(f"{address}/api/replay/status"))["address"] == address
        status = await server.json(f"default/rayjob_y_alone/{NAME}/api/replay/status")
        assert status["address"] == f"default/alone/{NAME}"


async def test_filters_and_their_mistakes(stored):
    add_jobs(stored, good="SUCCEEDED", bad="FAILED", halted="STOPPED")
    async with viewing(stored) as viewer:
        server = Viewer(viewer.client, "/")
        for query, names in {
            "status=failed&status=stopped": ["bad", "halted"],
            "q=GOOD": ["good"],
            "q=bad&since=2026-01-10T13:00:00+01:00": ["bad"],
            "since=2026-01-10T13:00:00Z": [],
            "until=2026-01-09": [],
        }.items():
            rows = await server.json(f"api/jobs?{query}")
            assert sorted(row["submission_id"] for row in rows) == names
        assert len(await server.json("api/jobs?limit=2")) == 2
        assert len(await server.json("api/sessions?status=failed&q=demo")) == 1
        assert await server.json("api/sessions?status=running") == []
        for query in ("status=odd", "since=soon", "limit=0", "colour=red", "since=1d&until=2d"):
            for route in ("api/sessions", "api/jobs"):
                assert (await server.json(f"{route}?{query}", 400))["msg"]


async def test_what_clients_of_kuberays_server_send(stored):
    stored.events(made.node())
    stored.events(made.task(1, ("FINISHED", 1), name="plain", taskType="NORMAL_TASK"))
    stored.events(made.task(2, ("FINISHED", 1), name="maker", taskType="ACTOR_CREATION_TASK"))
    async with viewing(stored) as viewer:
        for predicate, name in (("%3D", "plain"), ("!%3D", "maker")):
            query = f"filter_keys=task_type&filter_predicates={predicate}&filter_values=NORMAL_TASK"
            assert [row["name"] for row in await viewer.rows(f"api/v0/tasks?{query}")] == [name]
        [node] = (await viewer.data("nodes"))["summary"]
        assert node["raylet"]["nodeId"] == HEAD
