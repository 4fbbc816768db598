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


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:hunter2@host/a.zip", "https://*@host/a.zip"),
        ("git+https://hunter2@host/repo.git@main", "git+https://*@host/repo.git@main"),
        (
            "--index-url=https://me:hunter2@host:8443/simple",
            "--index-url=https://*@host:8443/simple",
        ),
        ("https://me@corp.com:hun@ter2@host/a", "https://*@host/a"),
        ("https://me:1234@host", "https://*@host"),
        ("https://:hünter2@host/a", "https://*@host/a"),
        ("s3://key:hun/ter+2@bucket/a.zip", "s3://*@bucket/a.zip"),
        ("ssh://me:hunter2@host/a", "ssh://*@host/a"),
        (
            "https://host/a.zip?X-Amz-Date=1&X-Amz-Credential=A%2FB&X-Amz-Signature=f0&b=c#d",
            "https://host/a.zip?X-Amz-Date=1&X-Amz-Credential=*&X-Amz-Signature=*&b=c#d",
        ),
        ("https://host/a?sv=1&sig=a%2Bb%3D next", "https://host/a?sv=1&sig=* next"),
        (
            "https://host/a?AWSAccessKeyId=A&Signature=b",
            "https://host/a?AWSAccessKeyId=*&Signature=*",
        ),
        ("curl 'https://host/a?private_token=b'", "curl 'https://host/a?private_token=*'"),
    ],
)
@pytest.mark.parametrize("ways", [["string"], ["object", "string", "list", "string"]])
def test_a_url_loses_its_secret_and_nothing_else(url, expected, ways):
    for way in ways:
        url, expected = wrap(url, way), wrap(expected, way)
    hidden = redact(url.encode())
    assert hidden.decode() == expected.replace("*", "<redacted>")
    assert redact(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "git+ssh://git@host/repo.git@main",
        "abfss://container@account.dfs.core.windows.net/a.zip",
        "git+https://host:8443/repo.git@main",
        "http://[::1]:8265/a@b",
        "https://host/a?limit=1&filter_keys=name&design=b",
        "see https://host or write to me@host. Why? key=value",
    ],
)
def test_a_url_without_a_secret_is_unchanged(text):
    data = json.dumps([text, "other@host"]).encode()
    assert redact(data) == data


def test_a_query_as_go_writes_it_is_hidden():
    assert (
        redact(rb'"http://a?b=1\u0026sig=c\u0026d=2"')
        == rb'"http://a?b=1\u0026sig=<redacted>\u0026d=2"'
    )


fragments = st.sampled_from(
    [*"{}[]\"'\\:@/&=, \né😀", "://", "?sig=", "u0026", "env_vars", "a", "1"]
)


@given(st.lists(fragments, max_size=14).map("".join), ways, st.booleans())
def test_json_stays_json_whatever_its_strings_hold(text, ways, ensure_ascii):
    document = {"key": text, "env_vars": {text: [text]}, "after": 1}
    for way in ways:
        document = wrap(document, way)
    document = json.loads(redact(json.dumps(document, ensure_ascii=ensure_ascii).encode()))
    for way in reversed(ways):
        document = unwrap(document, way)
    assert ([*document["env_vars"].values()], document["after"]) == (["<redacted>"], 1)
