"""Builds stored sessions for the tests, from the recordings or from made-up events."""

import base64
import gzip
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from collector.common.text import rfc3339
from collector.format import layout, manifest
from collector.rayio.export_records import Translator

RECORDINGS = Path(__file__).parents[1] / "recordings"
CLUSTER = layout.Cluster("default", "demo")
NAME = "session_2026-01-10_12-00-00_000000_1"
START = datetime(2026, 1, 10, 12, tzinfo=UTC)
HEAD, WORKER = "aa" * 28, "bb" * 28
JOB = "02000000"
POLLED_BY_KUBERAY = ("/api/serve", "/api/v0/placement", "/api/data", "/api/v0/cluster_m", "/timez")


class Stored:
    """One session in a folder."""

    def __init__(self, root, name=NAME, cluster=CLUSTER):
        self.root, self.keys = Path(root), layout.SessionKeys(cluster, name)
        self.url = f"/{cluster.namespace}/{cluster.name}/{name}/"
        self._segments = 0
        self.put(self.keys.marker, b"")

    def put(self, key, content):
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return key

    def segment(self, content, node=HEAD, stream=layout.NODE_EVENTS, zipped=False):
        self._segments += 1
        return self.put(self.keys.segment(node, stream, self._segments, gzip=zipped), content)

    def events(self, events, node=HEAD, stream=layout.NODE_EVENTS, zipped=False):
        content = lines(events)
        return self.segment(gzip.compress(content) if zipped else content, node, stream, zipped)

    def log(self, path, content, node=HEAD):
        return self.put(self.keys.log(node, path), content)

    def answer(self, uri, content):
        return self.put(self.keys.answer(uri), content)

    def manifest(self, node=HEAD, state="complete", **fields):
        end = START + timedelta(seconds=100)
        defaults = {
            "role": "head" if node == HEAD else "worker",
            "raylet": "alive" if state == "running" else "gone",
            "started_at": START,
            "heartbeat_at": end,
            "last_data_at": end,
        }
        found = manifest.Manifest(
            session=self.keys.name, node_id=node, state=state, **defaults | fields
        )
        return self.put(self.keys.manifest(node), manifest.encode(found))


def lines(events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


class Recording:
    """Real events and logs, and what the live dashboard said of them."""

    def __init__(self, kind):
        self.kind, self.folder = kind, RECORDINGS / kind
        self.index = json.loads((self.folder / "dashboard/index.json").read_text())
        self.session = self.live("/api/version")["session_name"]
        self.node = self.live("/api/v0/nodes?limit=10000")["data"]["result"]["result"][0]["node_id"]

    def raw(self, uri):
        return (self.folder / "dashboard" / self.index[uri]).read_bytes()

    def live(self, uri):
        return json.loads(self.raw(uri))

    def uris(self, start):
        found = [uri for uri in self.index if uri.startswith(start)]
        assert found
        return found

    def events(self):
        if self.kind == "push":
            batches = (self.folder / "batches.jsonl").read_text().splitlines()
            return [event for batch in batches for event in json.loads(batch)]
        translator, events = Translator(self.session, self.node), []
        for kind in ("NODE", "DRIVER_JOB", "ACTOR", "TASK"):
            for path in sorted(self.folder.glob(f"logs/export_events/event_EXPORT_{kind}*.log")):
                offset = 0
                for line in path.read_bytes().splitlines(keepends=True):
                    events += translator.translate(line, offset)
                    offset += len(line)
        return events

    def store(self, root, events=None, polled=(*POLLED_BY_KUBERAY, "/api/jobs/", "/nodes?")):
        stored = Stored(root, self.session)
        stored.events(self.events() if events is None else events, self.node)
        for path in (self.folder / "logs").rglob("*"):
            if path.is_file():
                name = path.relative_to(self.folder / "logs").as_posix()
                stored.log(name, path.read_bytes(), self.node)
        for uri in self.index:
            if uri.startswith(polled) and (uri == "/api/jobs/" or "/jobs/" not in uri):
                stored.answer(uri, self.raw(uri))
        return stored


def b64(hex_id):
    return base64.b64encode(bytes.fromhex(hex_id)).decode()


def ns(seconds):
    return int(START.timestamp()) * 10**9 + round(seconds * 10**9)


def at(seconds):
    return rfc3339(ns(seconds))


def task_id(number, actor="ff" * 12 + JOB):
    return f"{number:016x}{actor}"


def event(key, payload, **fields):
    return {"eventType": key.upper(), "sourceType": "GCS", key: payload, **fields}


def steps(states):
    """Transitions from (state, seconds) or (state, seconds, more fields)."""
    return [{"state": s[0], "timestamp": at(s[1]), **(s[2] if s[2:] else {})} for s in states]


def node(node_id=HEAD, start=0, *later, ip="10.0.0.1", resources=None):
    resources = resources or {
        "CPU": 4,
        **({"node:__internal_head__": 1} if node_id == HEAD else {}),
    }
    definition = {
        "nodeIpAddress": ip,
        "hostname": f"pod-{node_id[:2]}",
        "startTimestamp": at(start),
    }
    transitions = steps([("ALIVE", start, {"resources": resources}), *later])
    return [
        event("nodeDefinitionEvent", {"nodeId": b64(node_id), **definition}),
        event("nodeLifecycleEvent", {"nodeId": b64(node_id), "stateTransitions": transitions}),
    ]


def task(number, *states, name="f", attempt=0, node=HEAD, worker="cc" * 28, log=None, **defined):
    ids = {"taskId": b64(task_id(number)), "taskAttempt": attempt, "jobId": b64(JOB)}
    function = {"pythonFunctionDescriptor": {"functionName": "f"}}
    ran = {"stateTransitions": steps(states), "nodeId": b64(node), "workerId": b64(worker)}
    return [
        event("taskDefinitionEvent", {**ids, "taskName": name, "taskFunc": function, **defined}),
        event("taskLifecycleEvent", {**ids, **ran, **({"taskLogInfo": log} if log else {})}),
    ]


def span(number, kind="worker", process="cc" * 28, ip="10.0.0.1", extra="{}", **fields):
    one = {"startTime": str(ns(1)), "endTime": str(ns(2)), "eventName": kind, "extraData": extra}
    profile = {"componentType": kind, "componentId": b64(process), "nodeIpAddress": ip}
    payload = {"taskId": b64(task_id(number)), "profileEvents": {**profile, "events": [one]}}
    return [event("taskProfileEvents", payload, **fields)]


def actor(actor_id, *states, **defined):
    ids = {"actorId": b64(actor_id)}
    return [
        event("actorDefinitionEvent", {**ids, "className": "Counter", **defined}),
        event("actorLifecycleEvent", {**ids, "stateTransitions": steps(states)}),
    ]


def driver(*states, submission=None, job=JOB):
    ids, metadata = {"jobId": b64(job)}, {"job_submission_id": submission} if submission else {}
    defined = {"entrypoint": "python a.py", "driverNodeId": b64(HEAD), "driverPid": "7"}
    return [
        event("driverJobDefinitionEvent", {**ids, **defined, "config": {"metadata": metadata}}),
        event("driverJobLifecycleEvent", {**ids, "stateTransitions": steps(states)}),
    ]
