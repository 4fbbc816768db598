"""The daemon, the doctor and replay, each as a real process on every remote store."""

import os

import pytest

from tests.replay.serving import fetch, replay_server
from tests.support.daemon import collector, run
from tests.support.events import recorded_batches
from tests.support.processes import wait_until
from tests.support.session import NODE, SESSION, FakeSession

SCHEMES = {"minio": "s3", "gcs": "gs", "azure": "az", "oss": "oss"}


@pytest.fixture(params=SCHEMES)
def backend(request):
    return request.param


def test_a_session_goes_in_and_comes_out(backend, server, proxy, bucket, tmp_path, root):
    env = server.env(bucket, proxy.port)
    own = env | {"STORAGE_ROOT_DIR": "team/a", "PUSH_INTERVAL": "100ms"}
    ray, start = FakeSession(root), os.urandom(3 * 2**20).hex()
    ray.write("big.log", start.encode())
    with collector(tmp_path, root, **own) as daemon:
        assert {daemon.post(body).status for body in recorded_batches()} == {200}
        wait_until(lambda: proxy.bytes_sent > len(start), "the log's first copy")
        ray.write("big.log", b"the end")
        assert daemon.stop() == 0, daemon.log
    assert proxy.bytes_sent < 2 * len(start)
    assert "ok    store " in run(tmp_path, root, "doctor", **own).stdout

    del env["STORAGE_BACKEND"]
    store = f"{SCHEMES[backend]}://{bucket}/team/a"
    with replay_server(store, tmp_path / "replay.log", env=env) as replay:
        url = f"{replay.url}/default/local/{SESSION}"
        log = fetch(f"{url}/api/v0/logs/file?node_id={NODE}&filename=big.log&lines=-1")
        assert log == f"{start}the end"
        assert "flaky_task" in str(fetch(f"{url}/api/v0/tasks"))
        assert fetch(f"{url}/api/replay/status")["ending"] == "complete"
