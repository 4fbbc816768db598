"""The real process, through its port."""

import itertools
import json
import os
import socket
import subprocess

import pytest

from collector.settings import load
from tests.support.daemon import collector
from tests.support.events import event, recorded_events, stored_events, stored_lines
from tests.support.processes import missing, wait_until
from tests.support.session import NODE, FakeSession, prefix

MIB = 2**20


def test_bad_input_is_answered_and_good_events_are_stored(tmp_path, root):
    FakeSession(root)
    real = list(itertools.islice(itertools.cycle(recorded_events()), 10_000))
    with collector(tmp_path, root) as daemon:
        assert daemon.post([*real, 7, {"sessionName": "../x"}]).status == 200
        assert daemon.post([]).status == 200
        for body, status, cause in [
            (b"{}", 400, b"not a JSON array"),
            (b"[" * MIB, 400, b"nested too deeply"),
            (b"[%b0]" % (b"0," * 30 * MIB), 413, b"too small to be events"),
        ]:
            response = daemon.post(body)
            assert (response.status, cause in response.body) == (status, True)
        chunked = daemon.request("POST", "/v1/events", (b" " * MIB for _ in range(2)))
        assert (chunked.status, b"not a JSON array" in chunked.body) == (400, True)
        for daemon.source, status in [("127.0.0.6", 403), ("127.0.0.2", 200), ("127.0.0.1", 200)]:
            assert daemon.post([]).status == status
        metrics = daemon.request("GET", "/metrics").body.decode()
        assert daemon.peak_memory() < 150 * MIB
        assert daemon.stop() == 0
    assert "ray_collector_events_accepted_total 10000.0" in metrics
    assert "ray_collector_events_rejected_total 2.0" in metrics
    assert "ray_collector_batches_refused_total 5.0" in metrics
    assert len(stored_events(daemon.contents(), prefix() + NODE)) == 10_000
    assert len(stored_lines(daemon.contents(), "rejected")) == 2
    assert "Traceback" not in daemon.log


def test_a_burst_far_over_the_cap_is_not_refused_while_the_store_works(tmp_path, root):
    FakeSession(root)
    with collector(tmp_path, root, RAY_COLLECTOR_EVENT_MAX_DISK_MB=1) as daemon:
        batches = ([event(filler="x" * 1000) for _ in range(500)] for _ in range(40))
        assert {daemon.post(batch).status for batch in batches} == {200}
        assert daemon.stop() == 0
    assert len(stored_events(daemon.contents())) == 20_000


@pytest.fixture
def outside_address():
    """An address of this machine that is not loopback. Traffic to it stays on `lo`."""
    command = ["ip", "address", "add", "192.0.2.1/32", "dev", "lo"]
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        missing("a network namespace of the tests' own")
    if os.geteuid() or subprocess.run(command).returncode:
        missing("root")
    yield "192.0.2.1"
    subprocess.run(["ip", "address", "del", *command[3:]], check=True)


@pytest.mark.parametrize(("allow", "status"), [("", 403), ("true", 200)])
def test_events_come_from_loopback_unless_allowed(tmp_path, root, outside_address, allow, status):
    with collector(tmp_path, root, RAY_COLLECTOR_EVENTS_ALLOW_REMOTE=allow) as daemon:
        daemon.source = outside_address
        assert daemon.post([event()]).status == status
        assert daemon.request("GET", "/healthz").status == 200
        daemon.source = "127.0.0.6"  # Istio's proxy, on behalf of another pod
        assert daemon.post([event()]).status == status


def test_a_taken_port_stops_no_logs_and_is_tried_again(tmp_path, root):
    FakeSession(root).write("a.log", b"text")
    taken = socket.create_server(("127.0.0.1", 0))
    variables = {"EVENTS_PORT": taken.getsockname()[1], "PUSH_INTERVAL": "100ms"}
    with taken, collector(tmp_path, root, wait=False, **variables) as daemon:
        wait_until(lambda: f"{prefix()}{NODE}/logs/a.log" in daemon.contents(), "the log")
        assert "event=port_unavailable" in daemon.log
        taken.close()
        daemon.wait_for_log("event=listening")
        assert daemon.post([event()]).status == 200


def test_the_log_starts_with_the_settings_and_hides_secrets(tmp_path, root):
    variables = {
        "RAY_AUTH_TOKEN": "ray-token-value",
        "RAY_DASHBOARD_ADDRESS": "http://user:password@127.0.0.1:1",
        "RAY_COLLECTOR_LOG_FORMAT": "json",
        "PUSH_INTERVAL": "soon",
        "RAY_COLLECTOR_REDAKT": "false",
    }
    with collector(tmp_path, root, **variables) as daemon:
        assert daemon.stop() == 0
    lines = [json.loads(line) for line in daemon.log.splitlines()]
    assert [line["event"] for line in lines[:3]] == ["starting", "bad_setting", "bad_setting"]
    default = f"{load({})[0].push_interval:g}s"
    assert (lines[0]["PUSH_INTERVAL"], lines[0]["RAY_AUTH_TOKEN"]) == (default, "***")
    assert "password" not in daemon.log
