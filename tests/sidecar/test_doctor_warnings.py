"""Set-ups that work, but less well than they could."""

import os

import pytest

from collector.sidecar.doctor import disk, events, memory
from tests.support.events import RECORDINGS, recorded_events
from tests.support.session import NODE, OTHER_NODE, FakeSession
from tests.support.sources import core

MIB = 2**20
HELD_BACK = b'ray_aggregator_agent_filtered_events_total{consumer="http_service"} 12.0\n'
ALL_TYPES = sorted({event["eventType"] for event in recorded_events()})
OPERATORS_TYPES = [name for name in ALL_TYPES if not name.startswith("WORKER")]


@pytest.mark.parametrize(
    ("types", "metrics", "is_head", "verdict"),
    [
        (OPERATORS_TYPES, HELD_BACK, True, "warn"),
        (OPERATORS_TYPES, b"", True, "ok"),  # a Ray that has no worker events
        (OPERATORS_TYPES, HELD_BACK, False, "ok"),
        (ALL_TYPES, HELD_BACK, True, "ok"),
    ],
)
async def test_worker_events_that_are_off(
    root, tmp_path, dashboard, types, metrics, is_head, verdict
):
    ray = FakeSession(root, head=is_head)
    (ray.path / f"metrics_export_port_{NODE}").write_text(str(dashboard.port))
    dashboard.answers["/metrics"] = (RECORDINGS / "push/metrics.prom").read_bytes() + metrics
    async with core(root, tmp_path, RAY_AUTH_MODE="disabled") as c:
        found = await events.events(c.settings, c.sessions.current, events.Seen(types, 0), c.client)
    assert found.verdict == verdict
    assert ("EXPOSABLE_EVENT_TYPES=ALL" in found.text) == (verdict == "warn")


@pytest.mark.parametrize(
    ("file_system", "limit", "cap_mb", "is_warned"),
    [
        ("tmpfs", 256 * MIB, 200, True),
        ("tmpfs", 256 * MIB, 50, False),
        ("tmpfs", "max", 200, False),
        ("tmpfs", "max", 10**9, True),  # more than the volume holds
        ("ext4", 256 * MIB, 200, False),
    ],
)
async def test_a_spool_in_memory(
    root, tmp_path, monkeypatch, file_system, limit, cap_mb, is_warned
):
    device = root.stat().st_dev
    (tmp_path / "mounts").write_text(
        "25 1 0:9999 / /dev/shm rw - tmpfs shm rw\n"
        f"26 1 {os.major(device)}:{os.minor(device)} / /tmp/ray rw shared:1 - {file_system} x rw\n"
    )
    (tmp_path / "limit").write_text(f"{limit}\n")
    monkeypatch.setattr(memory, "MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr(memory, "LIMITS", [tmp_path / "absent", tmp_path / "limit"])
    async with core(root, tmp_path / "store", RAY_COLLECTOR_EVENT_MAX_DISK_MB=str(cap_mb)) as c:
        found = disk.spool(c.settings)
    assert (found.verdict == "warn", "in memory" in found.text) == (is_warned, is_warned)


async def test_a_folder_that_a_head_and_a_worker_share(root, tmp_path):
    FakeSession(root)
    FakeSession(root, node=OTHER_NODE, head=False)
    async with core(root, tmp_path) as c:
        found = disk.identity(c.settings, c.sessions.current)
    assert found.verdict == "warn"
    assert f"head node {NODE}" in found.text and "--temp-dir" in found.text
