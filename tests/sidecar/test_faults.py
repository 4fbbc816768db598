"""The real process, under kills, outages and disks that fail."""

import hashlib
import json
import os
import signal
import subprocess

import pytest

from tests.support.daemon import UNPRIVILEGED, collector
from tests.support.events import event, recorded_batches, recorded_events, stored_events
from tests.support.fault_proxy import FaultProxy
from tests.support.processes import missing, wait_until
from tests.support.s3 import minio_server
from tests.support.session import NODE, FakeSession, marker, prefix

MIB = 2**20
LOGS = f"{prefix()}{NODE}/logs/"
HURRIED = {"PUSH_INTERVAL": "200ms", "RAY_COLLECTOR_MAX_CHECKPOINT_LAG": "1s"}


def test_with_default_settings_a_kill_loses_nothing_older_than_8_seconds(
    tmp_path, root, s3, bucket
):
    with collector(tmp_path, root, **s3.env(bucket)) as daemon:
        assert {daemon.post(body).status for body in recorded_batches()} == {200}
        ray = FakeSession(root)  # Ray's folder may come last.
        ray.write("worker-1.out", b"output")
        ray.write("raylet.out", b"Ray")
        with pytest.raises(subprocess.TimeoutExpired):
            daemon.process.wait(8)
        assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL
    stored = s3.contents(bucket)
    assert marker() in stored
    assert sorted(map(json.dumps, stored_events(stored))) == sorted(
        map(json.dumps, recorded_events())
    )
    assert (stored[f"{LOGS}worker-1.out"], stored[f"{LOGS}raylet.out"]) == (b"output", b"Ray")
    assert json.loads(stored[f"{prefix()}{NODE}/manifest.json"])["state"] == "running"


def test_an_outage_and_a_kill_lose_nothing_that_was_acknowledged(tmp_path, root, s3, bucket):
    FakeSession(root).write("a.log", b"text")
    accepted = []
    with FaultProxy(s3.port) as proxy:
        proxy.mode = "slowdown"
        env = {"RAY_COLLECTOR_EVENT_MAX_DISK_MB": 1, **s3.env(bucket, proxy.port)}
        with collector(tmp_path, root, **env) as daemon:
            for _ in range(20):
                events = [event(filler="x" * 100_000)]
                if (response := daemon.post(events)).status != 200:
                    break
                accepted += events
            assert (len(accepted), response.status) == (11, 503)
            assert response.headers["Retry-After"].isdigit()
            assert daemon.request("GET", "/healthz").status == 200
            daemon.wait_for_log("event=store_unavailable")
            daemon.stop(signal.SIGKILL)
        with collector(tmp_path, root, **env) as daemon:
            proxy.mode = "pass"
            accepted.append(event())
            wait_until(lambda: daemon.post(accepted[-1:]).status == 200, "room in the spool")
            assert daemon.stop() == 0
    stored = s3.contents(bucket)
    assert stored_events(stored) == accepted
    assert stored[f"{LOGS}a.log"] == b"text"
    assert "Traceback" not in daemon.log


def test_a_large_log_is_stored_whole_in_little_memory(tmp_path, root):
    ray = FakeSession(root)
    block = os.urandom(MIB)
    for number in range(256):
        path = ray.write("worker-1.out", b"%d" % number + block)
    with (
        minio_server(tmp_path) as s3,
        collector(tmp_path, root, **HURRIED, **s3.env("large")) as daemon,
    ):
        client = s3.client()

        def stored_size():
            try:
                return client.head_object(Bucket="large", Key=f"{LOGS}worker-1.out")[
                    "ContentLength"
                ]
            except client.exceptions.ClientError:
                return 0

        wait_until(stored_size, "the first copy", timeout=200)
        ray.write("worker-1.out", b"a last line\n")
        wait_until(lambda: stored_size() == path.stat().st_size, "the tail", timeout=200)
        assert daemon.peak_memory() < 150 * MIB
        assert daemon.stop() == 0
        body = client.get_object(Bucket="large", Key=f"{LOGS}worker-1.out")["Body"]
        assert hashlib.sha256(body.read()).digest() == hashlib.sha256(path.read_bytes()).digest()
        assert "Uploads" not in client.list_multipart_uploads(Bucket="large")


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if (
        os.geteuid()
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "x", folder]).returncode
    ):
        missing("root, to mount a small disk")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_refuses_events_lets_logs_leave_and_recovers(tmp_path, root, small_disk):
    ray = FakeSession(root)
    (small_disk / "filler").write_bytes(bytes(MIB))
    events = [event(filler="x" * 10_000)]
    with collector(
        tmp_path, root, RAY_COLLECTOR_EVENT_DATA_DIR=small_disk, PUSH_INTERVAL="100ms"
    ) as daemon:
        assert [daemon.post(events).status for _ in range(5)] == [503] * 5
        ray.write("a.log", b"text")
        wait_until(lambda: {f"{LOGS}a.log", marker()} <= daemon.contents().keys(), "the log")
        (small_disk / "filler").unlink()
        assert daemon.post(events).status == 200
        assert daemon.stop() == 0
    assert stored_events(daemon.contents()) == events
    [line] = [line for line in daemon.log.splitlines() if "level=error" in line]
    assert "No space left" in line
    assert "event=spool_recovered" in daemon.log


def test_an_unreadable_file_is_explained_and_named(tmp_path, root):
    ray = FakeSession(root)
    ray.write("open.log", b"text")
    ray.write("closed.log", b"text").chmod(0)
    ray.write("closed/a.log", b"text").parent.chmod(0)
    with collector(tmp_path, root, command=UNPRIVILEGED) as daemon:
        assert daemon.stop() == 1
    (ray.logs / "closed").chmod(0o700)
    stored = daemon.contents()
    assert [key for key in stored if "/logs/" in key] == [f"{LOGS}open.log"]
    assert "runAsUser" in daemon.log
    losses = json.loads(stored[f"{prefix()}{NODE}/manifest.json"])["losses"]
    assert sorted(loss["what"] for loss in losses) == ["logs/closed", "logs/closed.log"]
