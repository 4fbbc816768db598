"""The first release, taken from git, against today's code: each opens what the other stores."""

import io
import json
import re
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.daemon import collector, run
from tests.support.events import folder_contents, is_pack, recorded_events, stored_events
from tests.support.processes import missing, wait_until
from tests.support.session import NODE, SESSION, FakeSession, prefix

RELEASE = "02da8df"
LOG = f"{prefix()}{NODE}/logs/a.log"
QUICK = {"PUSH_INTERVAL": "100ms"}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The variables that make `python -m collector` run the release."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "-C", Path(__file__).parents[2], "archive", f"{RELEASE}:collector"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        missing(f"a git history with {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "collector", filter="data")
    return {"PYTHONPATH": folder}


def test_every_command_flag_and_variable_is_still_there(old, tmp_path, root):
    def names(*words, **variables):
        done = run(tmp_path, root, *words, "--help", **variables)
        assert done.returncode == 0, done.stderr
        return set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]+|[A-Z]\w+_[A-Z_]+)", done.stdout))

    assert "repair" not in run(tmp_path, root, "--help", **old).stdout
    for words in [[], ["ls"], ["replay"], ["timeline"], ["metrics"], ["doctor"], ["snapshot"]]:
        assert names(*words, **old) <= names(*words), words


def test_it_opens_what_we_store_and_we_take_over_its_spool(old, tmp_path, root):
    ray, events = FakeSession(root), [e for e in recorded_events() if "taskProfileEvents" in e]
    events = [each for each in events if each["taskProfileEvents"]["jobId"] == "AgAAAA=="][:3]
    ray.write("a.log", bytes(100_000))
    with collector(tmp_path, root, **QUICK, **old) as daemon:
        wait_until(lambda: LOG in daemon.contents(), "the log")
        assert daemon.post(events[:1]).status == 200
        daemon.stop(signal.SIGKILL)
    with collector(tmp_path, root, **QUICK) as daemon:
        for each in events[1:]:
            path = ray.write("a.log", b"more\n")
            assert daemon.post([each]).status == 200
            wait_until(lambda: daemon.contents()[LOG] == path.read_bytes(), "a pack")  # noqa: B023
        assert any(map(is_pack, folder_contents(daemon.store)))
        [running] = json.loads(run(tmp_path, root, "ls", "--json", **old).stdout)
        assert daemon.stop() == 0
    plain = folder_contents(daemon.store)
    assert (stored_events(plain), plain[LOG]) == (events, path.read_bytes())
    assert "data_lost" not in daemon.log
    [ended] = json.loads(run(tmp_path, root, "ls", "--json", **old).stdout)
    assert (running["ending"], ended["ending"], ended["session"]) == (
        "running",
        "complete",
        SESSION,
    )
    [ours] = json.loads(run(tmp_path, root, "ls", "--json").stdout)
    assert ended.items() <= ours.items()
    timeline = run(tmp_path, root, "timeline", "latest", "-o", "-", **old)
    assert (timeline.returncode, "Skipped" in timeline.stderr) == (0, False), timeline.stderr
