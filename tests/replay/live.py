"""Runs the workload on two real nodes, each beside the real daemon."""

import contextlib
import json
import urllib.request
from pathlib import Path

from tests.support.daemon import collector
from tests.support.events import read_through_journal
from tests.support.processes import free_port, wait_until
from tests.support.ray_cluster import push_env, ray_node, ray_root

WORKLOAD = Path(__file__).with_name("workload.py")
SUBMISSION = "two-nodes"
TASKS = "/api/v0/tasks?detail=1&limit=10000"


@contextlib.contextmanager
def two_nodes(folder, ray_env=None, **variables):
    """The head and the worker, each with its `daemon`. The store is `folder / "store"`."""
    ray_env = {"RAY_gcs_mark_task_failed_on_job_done_delay_ms": "1000", **(ray_env or {})}
    variables = {"LOCAL_STORAGE_DIR": folder / "store", "PUSH_INTERVAL": "1s", **variables}
    with contextlib.ExitStack() as stack:
        head = None
        nodes = []
        for role, options in (("Head", ()), ("Worker", ['--resources={"side": 4}'])):
            root, port = stack.enter_context(ray_root()), free_port()
            env = {**push_env(port), **ray_env}
            node = stack.enter_context(ray_node(root, env, head=head, options=options))
            head = head or node
            settings = {
                "RAY_ROLE": role,
                "EVENTS_PORT": port,
                "RAY_DASHBOARD_ADDRESS": head.dashboard,
            }
            node.daemon = stack.enter_context(
                collector(folder / role, root, **settings, **variables)
            )
            nodes.append(node)
        yield nodes


def submit(head, script):
    job = {"entrypoint": f"python {script}", "submission_id": SUBMISSION}
    request = urllib.request.Request(
        f"{head.dashboard}/api/jobs/",
        json.dumps(job).encode(),
        {"Content-Type": "application/json"},
    )
    urllib.request.urlopen(request, timeout=120).close()

    def ended():
        status = head.get(f"/api/jobs/{SUBMISSION}")["status"]
        return status not in ("PENDING", "RUNNING") and status

    assert wait_until(ended, "the job", 240) == "SUCCEEDED", head.get(
        f"/api/jobs/{SUBMISSION}/logs"
    )


def run_workload(head):
    submit(head, WORKLOAD)

    def is_settled():
        rows = head.get(TASKS)["data"]["result"]["result"]
        return any(row["name"] == "never_placed" and row["end_time_ms"] for row in rows)

    wait_until(is_settled, "Ray to fail the task that was never placed")


def has_stored(folder, text):
    contents = read_through_journal(folder / "store")
    return any(text in data for key, data in contents.items() if "/node_events/" in key)


def shut_down(*nodes):
    """As Kubernetes does it: Ray and its collector get SIGTERM together."""
    for node in nodes:
        node.process.terminate()
        assert node.daemon.stop() == 0, node.daemon.log
