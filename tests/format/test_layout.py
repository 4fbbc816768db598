import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.format import layout
from collector.format.layout import Cluster, SessionKeys

dns_names = st.from_regex(r"[a-z0-9]([-a-z0-9.]{0,8}[a-z0-9])?", fullmatch=True)
file_names = (
    st.binary(min_size=1, max_size=255)
    .map(lambda name: os.fsdecode(name.replace(b"/", b"a").replace(b"\0", b"b")))
    .filter(lambda name: name not in (".", ".."))
)
paths = st.lists(file_names, min_size=1, max_size=4).map("/".join)


def test_keys_are_the_ones_that_kuberays_server_reads():
    keys = SessionKeys(Cluster("ns", "c", "rayjob", "j"), "s")
    base = "cluster-history/rayjob/ns/j/c/s/"
    assert keys.marker == "cluster-metadata/rayjob/ns_j_c/s"
    assert keys.answer("/api/serve/applications/") == (
        f"{base}fetched_endpoints/restful__api__serve__applications"
    )
    assert keys.segment("ab", layout.job_stream("01"), 1798178005544903303, gzip=True) == (
        f"{base}ab/job_events/01/ab-2026-12-25-05-1798178005544903303.jsonl.gz"
    )
    assert keys.log("ab", "serve/x.log") == f"{base}ab/logs/serve/x.log"


@given(dns_names, dns_names, dns_names, st.sampled_from(["", "rayjob", "rayservice"]))
def test_a_marker_gives_back_its_session(namespace, name, owner, kind):
    keys = SessionKeys(Cluster(namespace, name, kind, owner if kind else ""), "session_1")
    assert layout.parse_marker(keys.marker) == keys


@pytest.mark.parametrize(
    "key", ["raycluster/a_b/", "raycluster/a_b_c/s", "rayjob/a_b/s", "raycluster/.._b/s", "x/a_b/s"]
)
def test_other_keys_are_no_markers(key):
    assert layout.parse_marker(f"cluster-metadata/{key}") is None


@given(paths, paths)
def test_any_path_gets_a_safe_name_of_its_own(path, other):
    name = layout.log_name(path)
    assert len(name.encode()) <= 512
    assert all(
        level and level[-1] != "." and len(level.encode()) <= 255 for level in name.split("/")
    )
    assert min(name) >= " "
    assert (name == layout.log_name(other)) == (path == other)


@given(paths, st.integers(0, 2**63), st.integers(0, 2**63))
def test_a_generations_name_can_be_read_back(stem, mtime, inode):
    path = layout.rotated_from(f"{stem}.out.3")
    assert layout.parse_generation(layout.generation_name(path, mtime, inode)) == (
        f"{stem}.out",
        mtime,
        inode,
    )
