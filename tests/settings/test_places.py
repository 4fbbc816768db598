"""Places as people type them. Each gets what was meant or a warning, and hides no stored data."""

from pathlib import Path

import pytest

from collector.rayio.session_folder import SessionFolders
from collector.settings import load, load_store
from tests.support.session import NODE, SESSION, FakeSession


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def folder(text):
    settings, warnings = load_store({}, text)
    return settings.local_storage_dir, warnings


def test_a_tilde_is_the_home_folder(home):
    assert folder("~/x") == folder("file://~/x") == (home / "x", [])
    (home / "store.json").write_text('{"s3Bucket": "found"}')
    names = ("RAY_TMP_ROOT", "RAY_COLLECTOR_EVENT_DATA_DIR", "RAY_AUTH_TOKEN_PATH")
    loaded, _ = load(dict.fromkeys(names, "~/x") | {"STORAGE_BACKEND_CONFIG_PATH": "~/store.json"})
    assert {loaded.ray_tmp_root, loaded.data_dir, loaded.auth_token_path} == {home / "x"}
    assert loaded.s3_bucket == "found"


def test_a_folder_named_tilde_stays_reachable(home):
    Path("~/x").mkdir(parents=True)
    found, [warning] = folder("~/x")
    assert (found, f"move it to {home}/x" in warning) == (Path("~/x"), True)
    (home / "x").mkdir()
    found, [warning] = folder("~/x")
    assert (found, "write ./~/x" in warning) == (home / "x", True)
    assert folder("./~/x") == (Path("~/x"), [])


def test_a_url_as_the_prefix_is_named_and_moves_nothing():
    loaded, [warning] = load_store({"STORAGE_BACKEND": "s3", "STORAGE_ROOT_DIR": "s3://b/logs"})
    assert "S3_BUCKET" in warning and warning.endswith("STORAGE_ROOT_DIR=s3:/b/logs")
    assert load_store({"STORAGE_BACKEND": "s3", "STORAGE_ROOT_DIR": "s3:/b/logs"}) == (loaded, [])
    assert "local folder ./gs:/b" in load_store({"LOCAL_STORAGE_DIR": "gs://b"})[1][0]


@pytest.mark.parametrize(
    ("endpoint", "used", "root", "said"),
    [
        ("http://minio:9000/bkt/", "http://minio:9000", "r", "is in s3://bkt/bkt/r;"),
        ("minio:9000/bkt/logs", "minio:9000", "logs/r", "is in s3://bkt/logs/bkt/r;"),
        ("http://minio:9000/other", None, "r", "S3_ENDPOINT=http://minio:9000 and S3_BUCKET=other"),
        ("bkt.s3.example", None, "r", "s3://bkt/bkt/r"),
        ("https://gateway.example/storage/v1/s3", None, "r", None),
        ("http://bkt:9000/", None, "r", None),
    ],
)
def test_a_bucket_in_the_endpoint(endpoint, used, root, said):
    loaded, warnings = load_store({"S3_ENDPOINT": endpoint}, "s3://bkt/r")
    assert (loaded.s3_endpoint, loaded.storage_root_dir) == (used or endpoint, root)
    assert [said in warning for warning in warnings] == ([True] if said else [])


@pytest.mark.parametrize("inside", ["session_latest", "session_latest/logs/", SESSION])
def test_a_session_as_rays_folder(root, inside):
    FakeSession(root)
    loaded, [warning] = load({"RAY_TMP_ROOT": f"{root}/{inside}"})
    assert warning.endswith(f"using {root}")
    sessions = SessionFolders(loaded.ray_tmp_root)
    sessions.refresh()
    assert (sessions.current.name, sessions.current.node) == (SESSION, NODE)


def test_a_spool_inside_a_session_is_still_used(tmp_path):
    (spool := tmp_path / SESSION / "event-data").mkdir(parents=True)
    loaded, _ = load({"RAY_TMP_ROOT": str(spool.parent)})
    assert (loaded.ray_tmp_root, loaded.data_dir) == (tmp_path, spool)


def test_a_session_that_is_mounted_by_itself(tmp_path):
    (mount := tmp_path / "session_latest").mkdir()
    loaded, [warning] = load({"RAY_TMP_ROOT": str(mount)})
    assert (loaded.ray_tmp_root, "whole temporary folder" in warning) == (mount, True)
