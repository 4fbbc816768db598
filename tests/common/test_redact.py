import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.common.redact import redact
from tests.support.events import RECORDINGS

SECRET = "hunter2"
text = st.text(max_size=6)
variables = st.dictionaries(text, st.tuples(text, text).map(SECRET.join), min_size=1, max_size=3)
ways = st.lists(st.sampled_from(["list", "object", "string"]), max_size=5)


def wrap(value, way):
    return {"list": [1.5, value], "object": {"a": None, "b": value}, "string": json.dumps(value)}[
        way
    ]


def unwrap(value, way):
    if way == "string":
        return json.loads(value)
    inner = value[1 if way == "list" else "b"]
    assert value == wrap(inner, way)
    return inner


@given(variables, ways, st.sampled_from(["env_vars", "envVars"]))
def test_only_the_values_change_at_any_depth(values, ways, name):
    document = {name: values, "working_dir": "kept"}
    for way in ways:
        document = wrap(document, way)
    hidden = redact(json.dumps(document).encode())
    assert redact(hidden) == hidden
    document = json.loads(hidden)
    for way in reversed(ways):
        document = unwrap(document, way)
    assert document == {name: dict.fromkeys(values, "<redacted>"), "working_dir": "kept"}


@given(variables, st.sampled_from([repr, json.dumps]))
def test_a_mapping_in_free_text_is_hidden(values, show):
    message = f"failed: {show({'env_vars': values})} (retrying)"
    hidden = json.loads(redact(json.dumps({"message": message}).encode()))["message"]
    assert SECRET not in hidden
    assert hidden.startswith("failed: {")
    assert hidden.endswith("} (retrying)")


@pytest.mark.parametrize(
    "data",
    [
        b'{"cpu": NaN, "env_vars": {"A": "hunter2"}}',
        b'{"odd": "\\ud800", "env_vars": {"A": "hunter2"}}',
        b'{"env_vars": ["A=hunter2"]}',
        b"[" * 200 + b'{"env_vars": {"A": "hunter2"}}' + b"]" * 200,
    ],
    ids=range(4),
)
def test_odd_json_is_hidden_and_stays_json(data):
    assert SECRET not in json.dumps(json.loads(redact(data)))


def test_a_line_that_was_cut_short_is_hidden():
    assert SECRET.encode() not in redact(b'{"env": "{\\"env_vars\\": {\\"A\\": \\"hunter2')


def test_recorded_answers_lose_their_secret_and_nothing_else():
    with_secret = 0
    for path in (RECORDINGS / "push/dashboard").glob("*.json"):
        body = path.read_bytes()
        hidden = redact(body)
        assert b"not-a-secret" not in hidden
        with_secret += b"not-a-secret" in body
        if b"env_vars" not in body:
            assert hidden == body
        elif path.name == "28_api_jobs.json":
            assert json.loads(hidden) == json.loads(body.replace(b"not-a-secret", b"<redacted>"))
    assert with_secret > 5
