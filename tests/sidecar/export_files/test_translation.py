import contextlib
import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.rayio.export_records import BadRecord, Translator
from collector.rayio.export_records.lru import LruBytes
from tests.sidecar.export_files.samples import (
    FILES,
    NODE,
    RECORDINGS,
    SECOND,
    SESSION,
    b64,
    payload,
    record,
    task,
    unb64,
)

LINES = [
    line
    for kind in ("NODE", "DRIVER_JOB", "ACTOR", "TASK")
    for path in sorted(FILES.glob(f"event_EXPORT_{kind}*"))
    for line in path.read_bytes().splitlines()
]


def translated(lines):
    translator, offset, events = Translator(SESSION, NODE), 0, []
    for line in lines:
        events += translator.translate(line, offset)
        offset += len(line)
    return events


def of_type(events, ending):
    return [payload(event) for event in events if event["eventType"].endswith(ending)]


def live(number):
    [path] = (RECORDINGS / "export-files/dashboard").glob(f"{number}_*")
    return json.loads(path.read_text())


def ms(timestamp):
    return int(datetime.fromisoformat(f"{timestamp[:19]}Z").timestamp()) * 1000 + int(
        timestamp[20:23]
    )


@pytest.mark.parametrize("order", [list, reversed])
def test_every_live_task_is_there_whichever_file_is_read_first(order):
    events = translated(order(LINES))
    tasks = live(21)["data"]["result"]["result"]
    assert len(tasks) == 37
    for expected in tasks:
        key = (b64(expected["task_id"]), expected["attempt_number"])

        def own(ending, attempt="taskAttempt", key=key):
            return [p for p in of_type(events, ending) if (p["taskId"], p[attempt]) == key]

        # KubeRay's server goes by the definition that it read last.
        definition = own("TASK_DEFINITION_EVENT")[-1]
        function = (definition.get("taskFunc") or definition["actorFunc"])[
            "pythonFunctionDescriptor"
        ]
        call = ".".join(filter(None, [function["className"], function["functionName"]]))
        assert (definition.get("taskName") or definition["actorTaskName"]) == expected["name"]
        assert call == expected["func_or_class_name"]
        assert definition.get("taskType", "ACTOR_TASK") == expected["type"]
        assert unb64(definition["parentTaskId"]) == expected["parent_task_id"]
        assert definition["requiredResources"] == expected["required_resources"]
        states = {
            (t["state"], ms(t["timestamp"]))
            for p in own("TASK_LIFECYCLE_EVENT")
            for t in p["stateTransitions"]
        }
        assert states == {(e["state"], e["created_ms"]) for e in expected["events"]}
        spans = [
            s for p in own("PROFILE_EVENT", "attemptNumber") for s in p["profileEvents"]["events"]
        ]
        assert sorted(span["eventName"] for span in spans) == sorted(
            span["event_name"] for span in expected["profiling_data"]["events"]
        )


def test_events_have_only_the_keys_and_types_that_ray_pushes():
    def shape(value, path=""):
        if isinstance(value, list):
            return {found for item in value for found in shape(item, path)}
        if not isinstance(value, dict):
            return {(path, type(value))}
        if path.lower().endswith(("resources", "labels", "selector", "refids", "metadata")):
            return {(path, dict)}
        return {found for key, item in value.items() for found in shape(item, f"{path}.{key}")}

    batches = (RECORDINGS / "push/batches.jsonl").read_text().splitlines()
    unknown = shape(translated(LINES)) - shape([json.loads(batch) for batch in batches])
    # No node's death was pushed in the recording, as the head's never is.
    assert [path for path, _ in unknown if "deathinfo." not in path.lower()] == []


def test_events_fit_the_messages_of_ray():
    from google.protobuf.json_format import ParseDict
    from ray.core.generated.events_base_event_pb2 import RayEvent

    parsed = [ParseDict(event, RayEvent()) for event in translated(LINES)]
    assert len({event.event_type for event in parsed}) == 10


def test_ids_are_unique_and_the_same_each_time():
    ids = [event["eventId"] for event in translated(LINES)]
    assert ids == [event["eventId"] for event in translated(LINES)]
    assert len(set(ids)) == len(ids)


def test_the_node_its_death_and_its_jobs():
    events = translated(LINES)
    alive, dead = of_type(events, "NODE_LIFECYCLE_EVENT")[-1]["stateTransitions"]
    assert (ms(alive["timestamp"]), alive["resources"]["CPU"]) == (1798178248988, 4)
    assert (ms(dead["timestamp"]), dead["deathInfo"]["reasonMessage"]) == (
        1798178391355,
        "received SIGTERM",
    )
    # The node's death was read first here, as after any delay.
    jobs = of_type(events, "JOB_DEFINITION_EVENT")
    assert [unb64(job["driverNodeId"]) for job in jobs] == [NODE, NODE]
    ends = of_type(events, "JOB_LIFECYCLE_EVENT")[1]["stateTransitions"]
    assert [(t["state"], ms(t["timestamp"])) for t in ends] == [
        ("CREATED", 1798178258703),
        ("FINISHED", 1798178274523),
    ]


def test_a_driver_is_placed_on_the_node_that_had_its_address_then():
    def node(name, start, end=0):
        state = "DEAD" if end else "ALIVE"
        fields = {"start_time_ms": start, "end_time_ms": end, "node_manager_address": "10.0.0.1"}
        return record("NODE", name, node_id=name, state=state, **fields)

    def job(start):
        return record("DRIVER_JOB", "j", job_id="j", start_time=start, driver_ip_address="10.0.0.1")

    nodes = [node("old", 100, 200), node("new", 300), node("twin", 500)]
    events = translated([*nodes, job(150), job(400), job(600)])
    placed = [job["driverNodeId"] for job in of_type(events, "JOB_DEFINITION_EVENT")]
    assert placed == ["old", "new", ""]


def test_an_actors_states_keep_their_order_within_one_second():
    states = ["PENDING_CREATION", "ALIVE", "RESTARTING", "ALIVE", "DEAD", "DEAD"]
    events = translated(
        record("ACTOR", f"a{n}", actor_id="a", state=s) for n, s in enumerate(states)
    )
    moves = [p["stateTransitions"][0] for p in of_type(events, "ACTOR_LIFECYCLE_EVENT")]
    assert [move["state"] for move in moves] == states[:-1]
    assert [move["timestamp"] for move in moves] == sorted({move["timestamp"] for move in moves})
    assert {ms(move["timestamp"]) for move in moves} == {SECOND * 1000}
    assert len(of_type(events, "ACTOR_DEFINITION_EVENT")) == 1


def test_a_start_that_is_read_after_the_failure_repeats_the_error():
    error = {"error_message": "boom", "error_type": "WORKER_DIED"}
    failure = task(1, state_updates={"state_ts_ns": {"12": "2"}, "error_info": error})
    retry = task(1, attempt_number=1, state_updates={"state_ts_ns": {"8": "3"}})
    _, start, second = map(payload, translated([failure, task(1), retry]))
    assert start["rayErrorInfo"] == {"errorMessage": "boom", "errorType": "WORKER_DIED"}
    assert "rayErrorInfo" not in second


def test_an_attempt_that_died_with_its_worker_gets_the_name_of_its_retry():
    span = {"event_name": "task::mine", "extra_data": '{"name": "pkg.mod.f"}'}
    events = translated(
        [
            task(1, task_info={"func_or_class_name": "f"}),
            task(1, "retry", attempt_number=1, profile_events={"events": [span]}),
        ]
    )
    first, second = of_type(events, "TASK_DEFINITION_EVENT")
    assert (first["taskName"], second["taskName"], second["taskAttempt"]) == ("f", "mine", 0)
    assert second["taskFunc"]["pythonFunctionDescriptor"]["moduleName"] == "pkg.mod"


@pytest.mark.parametrize(
    "line",
    [
        b"not json",
        b"[]",
        b"\xff\xfe",
        LINES[0][:-20],
        record("WEATHER", "e"),
        record("TASK", "e"),
        record("NODE", "e", node_id="n", start_time_ms=str(10**18)),
        task(1, state_updates={"state_ts_ns": {"8": "soon"}}),
        task(1, task_info={"func_or_class_name": "\ud800"}),
    ],
)
def test_bad_lines_are_refused(line):
    with pytest.raises(BadRecord):
        Translator(SESSION, NODE).translate(line)


@given(st.sampled_from(LINES), st.data())
def test_a_damaged_line_is_refused_or_gives_json(line, data):
    at = data.draw(st.integers(0, len(line) - 1))
    damaged = line[:at] + data.draw(st.binary(max_size=2)) + line[at + 1 :]
    with contextlib.suppress(BadRecord):
        events = Translator(SESSION, NODE).translate(damaged)
        assert json.loads(json.dumps(events, allow_nan=False)) == events


def test_memory_forgets_the_oldest():
    recent = LruBytes(10_000)
    for number in range(100):
        recent.put(str(number), b"x" * 1000)
    assert [n for n in range(100) if recent.get(str(n))] == list(range(93, 100))
