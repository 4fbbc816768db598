"""What `make demo` runs."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.events import folder_contents, stored_events
from tests.support.processes import running, wait_until

pytestmark = pytest.mark.ray


@contextlib.contextmanager
def demo(folder):
    """Runs it, and checks that nothing which it started outlives it."""
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    with running([sys.executable, "-m", "demo"], folder / "log", env, cwd=folder) as process:
        wait_until(lambda: "Running tasks" in (folder / "log").read_text(), "the workload", 200)
        started = psutil.Process(process.pid).children(recursive=True)
        yield process
    assert len(started) > 5
    assert [child for child in started if is_alive(child)] == []


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with demo(folder) as process:
        assert process.wait(250) == 0, (folder / "log").read_text()
    return folder


def test_it_stores_a_session_and_says_how_to_open_it(finished):
    output = (finished / "log").read_text()
    assert all(word in output for word in ("job_events/", "metrics/", "fetched_", "SUCCEEDED"))
    assert "collector replay --store ray-history\n" in output
    events = stored_events(folder_contents(finished / "ray-history"))
    names = [each.get("taskDefinitionEvent", {}).get("taskName") for each in events]
    assert (names.count("square"), names.count("divide")) == (20, 1)


def test_it_ends_with_why_its_job_failed(finished):
    why = (finished / "log").read_text().partition("collector why thumbnails")[2]
    assert "Actor Decoder died of SIGSEGV." in why and "| decoding scan-0004.tiff" in why


def test_the_page_on_a_failed_job_shows_what_its_commands_print(finished):
    page = (Path(__file__).parents[1] / "docs/my-job-failed.md").read_text()
    steps = re.findall(r"^\$ (.+)\n((?:(?!\$ |```).*\n)*)", page, re.MULTILINE)
    assert {command.split()[1] for command, _ in steps} >= {"jobs", "why", "logs", "grep"}
    env = {"PATH": str(Path(sys.executable).parent), "HOME": str(finished)}
    for command, shown in steps:
        done = subprocess.run(command, shell=True, cwd=finished, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        printed = steady(done.stdout.decode())
        for part in re.split("[\n…]", shown):
            assert steady(part) in printed, (command, part)


def steady(text):
    """Without the ids, numbers and spacing that differ from run to run."""
    return re.sub(r"\b[0-9a-f]{8,}\b|\d+m(?=\d)|[\d\s]", "", text)


def test_ctrl_c_leaves_no_process(tmp_path):
    with demo(tmp_path) as process:
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
    assert "Traceback" not in (tmp_path / "log").read_text()
