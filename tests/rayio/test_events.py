import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.rayio.events import batch, routing
from tests.support.events import event, recorded_batches, recorded_events
from tests.support.session import SESSION

text = st.text(max_size=12)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=8,
)
near_events = st.fixed_dictionaries(
    {"sessionName": st.sampled_from([SESSION, "s2", "../x", ""]) | json_values},
    optional={
        "eventType": st.sampled_from(["NODE_LIFECYCLE_EVENT", "NEW_EVENT"]) | json_values,
        "taskLifecycleEvent": st.fixed_dictionaries({"jobId": st.just("AQAAAA==") | json_values}),
        "newEvent": st.fixed_dictionaries({"jobId": text}) | json_values,
    },
)


def route(events, *, hide=True, **style):
    body = events if isinstance(events, bytes) else json.dumps(events, **style).encode()
    good, bad = routing.route(batch.split(body), hide=hide)
    streams = {(g.session, g.stream): [json.loads(x) for x in g.data.splitlines()] for g in good}
    assert [g.count for g in good] == [len(lines) for lines in streams.values()]
    return streams, bad


def test_recorded_events_are_kept_byte_for_byte_and_filed_by_job():
    streams = set()
    for body in recorded_batches():
        good, bad = routing.route(batch.split(body), hide=True)
        assert bad == []
        assert sum(lines.count for lines in good) == len(json.loads(body))
        for lines in good:
            streams.add(lines.stream)
            assert all(line in body for line in lines.data.splitlines())
    assert streams == {"node_events", *(f"job_events/0{job}000000" for job in range(1, 6))}


@given(st.lists(near_events | json_values, max_size=8), st.sampled_from([None, 2]), st.booleans())
def test_every_element_lands_once_in_order_and_inside_its_prefix(elements, indent, ensure_ascii):
    streams, bad = route(elements, indent=indent, ensure_ascii=ensure_ascii)
    landed = [json.loads(rejected.data) for rejected in bad]
    for (session, stream), events in streams.items():
        assert re.fullmatch(
            r"(\w[\w.-]*)?/(node_events|job_events/[0-9a-f]+)", f"{session}/{stream}"
        )
        remaining = iter(elements)
        assert all(stored in remaining and stored["sessionName"] == session for stored in events)
        landed += events
    assert sorted(map(json.dumps, landed)) == sorted(map(json.dumps, elements))


@pytest.mark.parametrize(
    ("element", "reason"),
    [
        (7, "Expected `object`"),
        ({"eventType": "X"}, "sessionName"),
        ({"sessionName": "../x"}, "sessionName"),
        ({"sessionName": "x" * 300}, "sessionName"),
        ({"sessionName": 5}, "sessionName"),
        (event(job=5), "jobId"),
        ({**event(), "taskLifecycleEvent": []}, "taskLifecycleEvent"),
    ],
)
def test_a_bad_element_costs_only_itself(element, reason):
    good = [event(), event()]
    streams, [rejected] = route([good[0], element, good[1]])
    assert streams == {(SESSION, "job_events/02000000"): good}
    assert json.loads(rejected.data) == element
    assert reason in rejected.reason


@pytest.mark.parametrize("job", ["", None, "/////w==", "../../x", "not base64!"])
def test_an_event_without_a_usable_job_goes_with_the_nodes(job):
    assert list(route([event(job=job)])[0]) == [(SESSION, "node_events")]


def test_a_new_type_of_event_is_filed_by_its_job_and_kept_as_it_came():
    line = (
        b'{"sessionName":"s", "eventType":"NEW", "odd_name":1.50, "newEvent":{"jobId":"AQAAAA=="}}'
    )
    [lines], _ = routing.route(batch.split(b"[%b]" % line), hide=True)
    assert (lines.stream, lines.data) == ("job_events/01000000", line + b"\n")


def test_snake_case_is_stored_as_ray_would_have_sent_it_in_camel_case():
    from google.protobuf.json_format import MessageToDict, ParseDict
    from ray.core.generated.events_base_event_pb2 import RayEvent

    events = recorded_events()
    events[0]["nodeDefinitionEvent"]["labels"]["my_label"] = "a_b"
    events[1]["nodeLifecycleEvent"]["stateTransitions"][0]["resources"]["my_resource"] = 1.0
    messages = [ParseDict(each, RayEvent(), ignore_unknown_fields=True) for each in events]
    snake = [MessageToDict(message, preserving_proto_field_name=True) for message in messages]
    assert "session_name" in snake[0]
    assert route(snake) == route([MessageToDict(message) for message in messages])


@pytest.mark.parametrize("hide", [True, False])
def test_secrets_are_hidden_wherever_an_event_has_them(hide):
    env = json.dumps({"env_vars": {"KEY": "hunter2"}, "pip": ["x"]})
    events = [
        event(serializedRuntimeEnv=env),
        event(config={"serializedRuntimeEnv": env}),
        event(job="AQAAAA==", entrypoint=f"ray job submit --runtime-env-json '{env}' -- x"),
        event(job="AwAAAA==", runtimeEnv={"envVars": {"KEY": "hunter2"}}),
        {"session_name": SESSION, "new_event": {"runtime_env": {"env_vars": {"A_B": "hunter2"}}}},
    ]
    streams, _ = route(events, hide=hide)
    assert json.dumps(list(streams.values())).count("hunter2") == (0 if hide else 5)
    first = streams[SESSION, "job_events/02000000"][0]["taskLifecycleEvent"]
    assert json.loads(first["serializedRuntimeEnv"]) == {
        "env_vars": {"KEY": "<redacted>" if hide else "hunter2"},
        "pip": ["x"],
    }


@pytest.mark.parametrize("hide", [True, False])
def test_secrets_in_urls_are_hidden_wherever_an_event_has_them(hide):
    env = json.dumps({"working_dir": "https://me:hunter2@example.com/a.zip"})
    events = [
        event(serializedRuntimeEnv=env),
        event(job="AQAAAA==", entrypoint="python a.py https://example.com/b?v=1&sig=hunter2"),
        event(job="AwAAAA==", rayErrorInfo={"errorMessage": f"cannot set up {env}"}),
        event(job="BAAAAA==", entrypoint="env_vars={} git+https://hunter2@example.com/c"),
    ]
    stored = json.dumps(list(route(events, hide=hide)[0].values()))
    assert (stored.count("hunter2"), stored.count("example.com/")) == (0 if hide else 4, 4)


@pytest.mark.parametrize(
    ("body", "error", "cause"),
    [
        (b"", batch.BadBatch, "not a JSON array"),
        (b"{}", batch.BadBatch, "not a JSON array"),
        (b'[{"a": 1}', batch.BadBatch, "not a JSON array"),
        (b"[" * 100_000, batch.BadBatch, "nested too deeply"),
        (b"[\n" * 100_000, batch.BadBatch, "nested too deeply"),
        (b"[{}] x", batch.BadBatch, "not a JSON array"),
        (b"[%b{}]" % (b"{}," * 100_000), batch.BatchTooLarge, "100000 elements"),
        (b"[%b0]" % (b"0," * 100_000), batch.BatchTooLarge, "100000 elements"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_refused_with_its_cause(body, error, cause):
    with pytest.raises(error, match=cause):
        batch.split(body)
    with pytest.raises(error, match=cause):
        batch.Stream().feed(body, is_last=True)


def test_an_event_that_is_not_utf8_is_rejected_and_its_neighbours_are_kept():
    events = [json.dumps(event(note=text), ensure_ascii=False).encode() for text in ("a", "é", "b")]
    events[2] = events[2].replace(b'"b"', b'"\xff"')
    [lines], [rejected] = routing.route(events, hide=True)
    assert (lines.data.splitlines(), lines.count) == (events[:2], 2)
    assert (rejected.data, rejected.reason) == (events[2], "not UTF-8")
