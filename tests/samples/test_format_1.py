"""What the first release stored must open whole in every later one. Never change the archive.

It holds `store/`, from two real Ray 2.61 nodes; `live.json`, their dashboard's answers shortly
before the end; and `event-data/`, the spool of a collector that was killed in an outage.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.replay import comparing
from tests.replay.live import SUBMISSION, TASKS
from tests.replay.serving import collector as command
from tests.replay.serving import fetch, replay_server
from tests.support.daemon import collector
from tests.support.events import folder_contents, recorded_events, stored_events, stored_lines
from tests.support.session import NEXT_SESSION, NODE, marker, prefix

SESSION = "session_2026-12-25_08-57-28_612405_27307"


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        for member in archive:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture(scope="module")
def url(sample):
    with replay_server(sample / "store", sample / "replay.log") as server:
        yield f"{server.url}/default/sample/{SESSION}"


def test_it_is_listed(sample):
    [row] = json.loads(command("ls", "--json", "--store", sample / "store").stdout)
    facts = ("session", "owner_kind", "owner_name", "nodes", "ending")
    assert [row[name] for name in facts] == [SESSION, "rayjob", "nightly", 2, "complete"]


def test_every_task_span_and_actor_of_the_live_dashboard_is_there(sample, url):
    live = json.loads((sample / "live.json").read_text())
    rows = comparing.attempts(fetch(url + TASKS)["data"]["result"]["result"])
    assert len(live["tasks"]) > 50
    for key, task in comparing.attempts(live["tasks"]).items():
        fields = ("name", "type", "job_id", "creation_time_ms")
        fields += ("state", "node_id", "error_type") * bool(task["end_time_ms"])
        assert comparing.only(rows[key], fields) == comparing.only(task, fields)
    timeline = fetch(f"{url}/api/v0/tasks/timeline")
    assert set(comparing.spans(live["timeline"])) <= set(comparing.spans(timeline))
    assert fetch(f"{url}/logical/actors")["data"]["actors"].keys() == live["actors"].keys()
    assert fetch(f"{url}/api/replay/status")["problems"] == []


def test_every_log_reads_whole(sample, url):
    logs = {key: data for key, data in folder_contents(sample / "store").items() if "/logs/" in key}
    assert len(logs) == 197 and any(".rotated." in key for key in logs)
    for key, data in logs.items():
        folder, _, name = key.partition("/logs/")
        query = f"node_id={folder[-56:]}&filename={name}&lines=-1"
        assert fetch(f"{url}/api/v0/logs/file?{query}") == data.decode()


def test_snapshots_and_metrics(sample, url):
    assert fetch(f"{url}/api/jobs/{SUBMISSION}")["status"] == "SUCCEEDED"
    assert list(fetch(f"{url}/api/serve/applications/")["applications"]) == ["greeter"]
    groups = fetch(f"{url}/api/v0/placement_groups")["data"]["result"]["result"]
    assert sorted(group["name"] for group in groups) == ["group", "reserved"]
    assert fetch(f"{url}/api/data/datasets/05000000")["datasets"]
    nodes = fetch(f"{url}/nodes?view=summary")["data"]["summary"]
    assert [node["raylet"]["state"] for node in nodes] == ["DEAD", "DEAD"]
    words = ("metrics", "latest", "--match", "ray_node_cpu_count", "--format", "csv")
    done = command(*words, "--store", sample / "store")
    assert (done.stderr, len(done.stdout.splitlines())) == ("", 1 + 7 + 8)


def test_the_spool_is_sent(sample, tmp_path, root):
    shutil.copytree(sample / "event-data", root / "event-data")
    with collector(tmp_path, root) as daemon:
        assert daemon.stop() == 0
    stored = daemon.contents()
    assert sorted(map(json.dumps, stored_events(stored, prefix() + NODE))) == sorted(
        map(json.dumps, recorded_events())
    )
    assert len(stored_events(stored, prefix(NEXT_SESSION))) == 1
    assert [line["text"] for line in stored_lines(stored, "rejected")] == ["7"]
    assert marker() in stored
