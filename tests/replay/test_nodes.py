"""Nodes, now and at a time."""

import pytest

from collector.rayio import endpoints
from collector.rayio.events import records
from tests.replay import stored as made
from tests.replay.serving import viewing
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
