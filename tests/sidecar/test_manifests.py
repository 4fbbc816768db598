import base64
import os

import pytest

import collector
from tests.support.events import event
from tests.support.session import NODE, FakeSession, marker


def deaths(rig):
    return [each for each in rig.events() if each.get("sourceType") == "COLLECTOR"]


async def test_the_marker_and_a_running_manifest_need_no_interval(root, make_rig):
    FakeSession(root)
    rig = make_rig()
    await rig.step()
    assert rig.contents()[marker()] == b""
    manifest = rig.manifest()
    assert (manifest["format_version"], manifest["state"], manifest["role"]) == (
        1,
        "running",
        "head",
    )
    assert manifest["versions"]["collector"] == collector.__version__
    assert manifest["ended_at"] is None


async def test_the_heartbeat_moves_and_counts_outlive_a_restart(root, make_rig, monkeypatch):
    monkeypatch.setattr("collector.sidecar.daemon.manifests.HEARTBEAT_SECONDS", 0)
    FakeSession(root)
    rig = make_rig()
    rig.post([event()])
    await rig.step()
    first = rig.manifest()
    await rig.crash()
    rig.post([event()])
    await rig.step()
    assert rig.manifest()["heartbeat_at"] > first["heartbeat_at"]
    assert rig.manifest()["started_at"] == first["started_at"]
    assert rig.manifest()["counts"]["events_accepted"] == 2


async def test_the_manifest_is_the_last_write(root, make_rig):
    FakeSession(root).write("a.log", b"text")
    rig = make_rig()
    rig.post([event()])
    assert await rig.finish()
    assert rig.store.writes[-1][0].endswith("/manifest.json")
    assert rig.manifest()["state"] == "complete"


@pytest.mark.parametrize("while_down", [False, True])
async def test_a_head_whose_raylet_goes_is_shown_dead_once(root, make_rig, while_down):
    ray = FakeSession(root)
    ray.start_raylet()
    rig = make_rig()
    await rig.settle()
    assert (rig.manifest()["raylet"], deaths(rig)) == ("alive", [])
    ray.stop_raylet()
    if while_down:
        await rig.crash()
    await rig.settle()
    await rig.crash()
    assert await rig.finish()
    [death] = rig.events()
    assert death == deaths(rig)[0]
    assert base64.b64decode(death["nodeLifecycleEvent"]["nodeId"]).hex() == NODE
    assert [t["state"] for t in death["nodeLifecycleEvent"]["stateTransitions"]] == ["DEAD"]


@pytest.mark.parametrize("case", ["worker", "never seen alive", "still alive"])
async def test_no_death_is_invented(root, make_rig, case):
    ray = FakeSession(root, head=case != "worker")
    ray.start_raylet()
    rig = make_rig()
    if case != "never seen alive":
        await rig.settle()
    if case != "still alive":
        ray.stop_raylet()
    assert await rig.finish()
    assert rig.events() == []
    ray.stop_raylet()


async def test_ray_before_2_56_is_known_by_its_logs(root, make_rig):
    ray = FakeSession(root, node=None)
    ray.write("debug_state.txt", f"NodeManager:\nNode ID: {NODE}\n".encode())
    ray.write("gcs_server.out", b"")
    (ray.path / "ports_by_node.json").write_text('{"ip:socket": {"metrics_export_port": 8080}}')
    os.unlink(root / "session_latest")
    rig = make_rig()
    await rig.step()
    assert rig.manifest()["role"] == "head"
    assert rig.parts.sessions.current.metrics_port() == 8080
