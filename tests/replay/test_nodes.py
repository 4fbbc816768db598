"""Nodes, now and at a time."""

from datetime import timedelta

import pytest

from collector.rayio import endpoints
from collector.rayio.events import records
from tests.replay import stored as made
from tests.replay.serving import WatchedStore, viewing
from tests.replay.stored import HEAD, START, WORKER, at, b64

RESOURCES = {"CPU": 8, "GPU": 2, "TPU": 4, "my_thing": 0.5, "memory": 2**31}
HIDDEN = {"node:10.0.0.2": 1, "accelerator_type:A100": 1}
PREEMPTED = {"deathInfo": {"reason": "AUTOSCALER_DRAIN_PREEMPTED", "reasonMessage": "spot"}}
DRAINING = "ALIVE", 50, {"aliveSubState": "DRAINING"}
ACTOR = "ab" * 16


@pytest.fixture
def two_nodes(stored):
    alive = "ALIVE", 20, {"nodeId": b64(WORKER), "pid": 5}
    in_group = {f"CPU_group_{'ab' * 18}": 2, f"CPU_group_0_{'ab' * 18}": 2, "memory": 2**20}
    life = 10, DRAINING, ("DEAD", 60, PREEMPTED)
    stored.events(
        [
            *made.node(HEAD),
            *made.node(WORKER, *life, ip="10.0.0.2", resources=RESOURCES | HIDDEN),
            *made.actor(ACTOR, alive, ("DEAD", 60), requiredResources={"GPU": 1}),
            *made.task(
                1, ("RUNNING", 25), ("FINISHED", 35), node=WORKER, requiredResources=in_group
            ),
        ]
    )
    return stored


async def raylets(viewer, query=""):
    summary = (await viewer.data(f"nodes?view=summary{query}"))["summary"]
    return {node["raylet"]["nodeId"]: node["raylet"] for node in summary}


async def test_a_dead_node_tells_when_and_why(two_nodes):
    async with viewing(two_nodes) as viewer:
        detail = (await viewer.data(f"nodes/{WORKER}"))["detail"]
        strings = (await viewer.data("nodes?view=summary"))["nodeLogicalResources"]
        assert (await raylets(viewer))[HEAD]["isHeadNode"]
    raylet = detail["raylet"]
    assert (raylet["state"], raylet["isHeadNode"]) == ("DEAD", False)
    assert raylet["stateMessage"] == "Terminated due to preemption: spot"
    assert [int(raylet[key]) * 10**6 for key in ("startTimeMs", "endTimeMs")] == [
        made.ns(10),
        made.ns(60),
    ]
    assert [
        (s["state"], s["aliveSubState"], s["timestamp"]) for s in detail["stateTransitions"]
    ] == [
        ("ALIVE", "UNSPECIFIED", at(10)),
        ("ALIVE", "DRAINING", at(50)),
        ("DEAD", "UNSPECIFIED", at(60)),
    ]
    assert detail["actors"][ACTOR]["address"]["ipAddress"] == "10.0.0.2"
    assert strings[WORKER].splitlines() == [
        "0.0/8.0 CPU",
        "0.0/2.0 GPU",
        "0.0/4.0 TPU",
        "0B/2.00GiB memory",
        "0.0/0.5 my_thing",
    ]


async def test_at_gives_the_nodes_and_their_resources_as_they_were(two_nodes):
    async with viewing(two_nodes) as viewer:

        async def used(seconds):
            data = await viewer.data(f"nodes?view=summary&at={at(seconds)}")
            return [
                line.split("/")[0] for line in data["nodeLogicalResources"][WORKER].splitlines()
            ]

        assert await raylets(viewer, f"&at={at(-1)}") == {}
        assert list(await raylets(viewer, f"&at={at(5)}")) == [HEAD]
        await viewer.get(f"nodes/{WORKER}?at={at(5)}", 404)
        assert await used(15) == ["0.0", "0.0", "0.0", "0B", "0.0"]
        assert await used(30) == ["2.0", "1.0", "0.0", "1.00MiB", "0.0"]
        assert await used(40) == ["0.0", "1.0", "0.0", "0B", "0.0"]
        # An offset whose plus was not escaped.
        then = (await viewer.data(f"nodes/{WORKER}?at=2026-01-10T13:00:30+01:00"))["detail"]
        assert (then["raylet"]["state"], then["raylet"]["endTimeMs"]) == ("ALIVE", "0")
        assert (len(then["stateTransitions"]), then["actors"][ACTOR]["state"]) == (1, "ALIVE")
        names = [(await viewer.data(f"nodes?view=hostNameList{q}")) for q in ("", f"&at={at(70)}")]
    assert [each["hostNameList"] for each in names] == [["pod-aa", "pod-bb"], ["pod-aa"]]


async def test_without_events_nodes_come_from_the_stored_answer_and_the_folders(stored):
    raylet = {"nodeId": WORKER, "state": "DEAD", "endTimeMs": str(made.ns(7) // 10**6), **PREEMPTED}
    raylet["resourcesTotal"] = {"objectStoreMemory": 1024}
    entry = {"now": made.ns(5) / 1e9, "cpu": 12.5, "raylet": raylet}
    strings = {WORKER: "1.0/2.0 GPU\n0.0/1.0 accelerator_type:T4"}
    stored.answer(
        endpoints.NODES, {"data": {"summary": [entry, 3], "nodeLogicalResources": strings}}
    )
    stored.log("raylet.out", b"", "0" * 56)
    async with viewing(stored) as viewer:
        data = await viewer.data("nodes?view=summary")
        rows = await viewer.rows("api/v0/nodes")
        near, far = [(await viewer.data(f"nodes/{WORKER}?at={at(s)}"))["detail"] for s in (6, 600)]
    assert [row["node_id"] for row in rows] == ["0" * 56, WORKER]
    assert rows[1]["resources_total"] == {"object_store_memory": 1024}
    assert rows[1]["state_message"] == "Terminated due to preemption: spot"
    assert (data["summary"][1]["cpu"], data["nodeLogicalResources"][WORKER]) == (
        12.5,
        "1.0/2.0 GPU",
    )
    assert (near["cpu"], far.get("cpu")) == (12.5, None)


@pytest.mark.parametrize(
    ("manifest", "later", "seen_at", "end", "message"),
    [
        ({}, [], 80, 80, "collector"),
        ({}, [("DEAD", 90, PREEMPTED)], 80, 90, "preemption"),
        ({"state": "running"}, [], None, 100, "No death was recorded"),
        ({"raylet": "alive"}, [DRAINING], None, 100, "No death was recorded"),
        ({"raylet": "alive"}, [], None, None, None),
        ({"raylet": "alive"}, [("ALIVE", 50)], 40, None, None),
    ],
    ids=["seen", "reported", "killed", "drained", "snapshot", "seen-wrongly"],
)
async def test_the_death_of_a_head(stored, manifest, later, seen_at, end, message):
    stored.manifest(**manifest)
    stored.events(made.node(HEAD, 0, *later))
    if seen_at:
        seen = START.replace(minute=seen_at // 60, second=seen_at % 60)
        stored.segment(records.node_death(stored.keys.name, HEAD, seen))
    async with viewing(stored) as viewer:
        [row] = await viewer.rows("api/v0/nodes?detail=1")
    if end is None:
        assert (row["state"], row["state_message"]) == ("ALIVE", None)
    else:
        assert (row["state"], row["end_time_ms"]) == ("DEAD", made.ns(end) // 10**6)
        assert message in row["state_message"]


async def test_cluster_status_without_an_autoscaler_log(two_nodes):
    async with viewing(two_nodes) as viewer:
        report = (await viewer.data("api/cluster_status?format=1"))["clusterStatus"]
    assert f"Active:\n 1 node_{HEAD}\nEnded:\n 1 node_{WORKER}\n" in report
    assert "\n 12.0 CPU\n" in report


def autoscaler_log(seconds, hours_ahead=0):
    """A report every 5 s, of about 1 KiB, that names its own second."""
    for second in seconds:
        local = f"{START + timedelta(seconds=second, hours=hours_ahead):%Y-%m-%d %H:%M:%S}"
        yield (
            f"{local},1\tINFO autoscaler.py:408 -- {'.' * 900}\n"
            f"======== Autoscaler status: {local}.1 ========\nNode status\n---\nActive:\n\n"
            f"Resources\n---\nsecond {second}\n{local},2\tINFO done\n"
        ).encode()


async def test_the_autoscalers_report_of_a_time_is_found_without_reading_its_whole_log(tmp_path):
    stored = made.Stored(tmp_path, "session_2026-01-10_21-00-00_000000_1")
    stored.manifest()
    stored.answer(endpoints.TIMEZONE, {"offset": "+09:00"})
    stored.events([*made.node(), *made.node(WORKER, 10, ("DEAD", 60, PREEMPTED), ip="10.0.0.2")])
    stored.events(made.driver(("CREATED", 20), ("FINISHED", 33), job="0a000000"))
    content = b"".join(autoscaler_log(range(10, 50_000, 5), hours_ahead=9))
    key, store = stored.log("monitor.log", content), WatchedStore(tmp_path)
    async with viewing(stored, store) as viewer:

        async def report(query):
            return (await viewer.data(f"api/cluster_status?format=1{query}"))["clusterStatus"]

        assert (await report(f"&at={at(30_003)}")).endswith("second 30000")
        assert sum(store.reads[key]) < len(content) / 5
        assert (await report("")).endswith("second 49995")
        assert "Lost nodes:\n 10.0.0.2 (bbbbbbbb) at 2026-01-10 12:01:00 UTC" in await report("")
        of_job = await report("&job_id=0A000000")
        assert of_job.endswith("Autoscaler's report of 2026-01-10 12:00:30 UTC\nsecond 30")
        assert "Lost" not in of_job
        assert "No autoscaler's report is stored" in await report(f"&at={at(5)}")
        await viewer.get("api/cluster_status?format=1&job_id=0b000000", 404)


async def test_parameters_are_honoured_or_refused(two_nodes):
    two_nodes.events(made.driver(("CREATED", 0), job="0a000000"))
    two_nodes.answer(endpoints.DATASETS + "0a000000", {"datasets": [{"dataset": "d"}]})
    async with viewing(two_nodes) as viewer:
        assert await viewer.json("nodes") == await viewer.json("nodes?view=summary")
        assert (await viewer.json("api/data/datasets/0A000000"))["datasets"] == [{"dataset": "d"}]
        assert (await viewer.data("events?job_id=0A000000"))["jobId"] == "0a000000"
        for route in ("api/cluster_status", "logical/actors", "events", "api/jobs/", "timezone"):
            assert "at" in (await viewer.json(f"{route}?at={at(5)}", 400))["msg"]
        await viewer.get(f"api/cluster_status?format=1&at={at(5)}&job_id=0a000000", 400)


async def workers(viewer, query=""):
    found = (await viewer.data(f"nodes/{WORKER}{query}"))["detail"]["workers"]
    return {worker["pid"]: worker["coreWorkerStats"][0] for worker in found}


async def test_workers_end_with_their_node(two_nodes):
    ids, alive = {"workerId": b64("cc" * 28)}, ("ALIVE", 20, {"startTimeMs": made.ns(20) // 10**6})
    two_nodes.events(
        [
            made.event("workerDefinitionEvent", {**ids, "nodeId": b64(WORKER), "pid": 5}),
            made.event("workerLifecycleEvent", {**ids, "stateTransitions": made.steps([alive])}),
        ]
    )
    async with viewing(two_nodes) as viewer:
        assert await workers(viewer, f"?at={at(15)}") == {}
        assert (await workers(viewer, f"?at={at(30)}"))[5]["state"] == "ALIVE"
        assert (await workers(viewer))[5]["state"] == "DEAD"
        [row] = await viewer.rows("api/v0/workers?detail=1")
    assert (row["is_alive"], row["end_time_ms"]) == (False, made.ns(60) // 10**6)
    assert row["exit_detail"] == "It ended with its node: Terminated due to preemption: spot"


async def test_without_worker_events_workers_come_from_tasks_and_logs(two_nodes):
    killed = made.task(2, ("RUNNING", 30), ("FAILED", 40), node=WORKER, worker="dd" * 28)
    error = {"errorType": "OUT_OF_MEMORY", "errorMessage": "too much"}
    killed[1]["taskLifecycleEvent"] |= {"workerPid": 8, "rayErrorInfo": error}
    two_nodes.events(killed)
    two_nodes.log(f"python-core-worker-{'cc' * 28}_7.log", b"", WORKER)
    two_nodes.log(f"old/python-core-driver-{'ee' * 28}_9.log", b"", WORKER)
    async with viewing(two_nodes) as viewer:
        found = await workers(viewer)
    assert {pid: (w["workerType"], w["exitType"], w["exitDetail"]) for pid, w in found.items()} == {
        7: ("WORKER", None, "Ray did not report its end."),
        8: ("WORKER", "NODE_OUT_OF_MEMORY", "too much"),
        9: ("DRIVER", None, "Ray did not report its end."),
    }
