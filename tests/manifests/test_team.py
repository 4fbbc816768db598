"""The CronJob that prunes, and replay's cache. tests/replay/test_login.py runs the login."""

import os

import pytest
import yaml

from collector.settings import load_store
from tests.manifests.rendering import MANIFESTS, as_pod, build, containers, environ, folders


@pytest.mark.parametrize("store", folders("stores"))
def test_prune_gets_the_same_store_as_replay(store, tmp_path):
    manifests = os.path.relpath(MANIFESTS, tmp_path.resolve())
    fields = {
        "resources": [f"{manifests}/replay", f"{manifests}/prune"],
        "components": [f"{manifests}/{store}", f"{manifests}/prune/cronjob"],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(fields))
    built = build(os.path.relpath(tmp_path.resolve(), MANIFESTS))
    [replay] = [each["spec"] for each in built if each["kind"] == "Deployment"]
    [prune] = [each["spec"]["jobTemplate"]["spec"] for each in built if each["kind"] == "CronJob"]
    pods = [as_pod(spec["template"], "pod") for spec in (replay, prune)]
    first, second = (load_store(environ(containers(pod)["collector"], pod)) for pod in pods)
    assert first == second
    assert first[0].storage_backend != "local"
    assert pods[0]["spec"]["serviceAccountName"] != pods[1]["spec"]["serviceAccountName"]


def test_replay_can_write_its_cache():
    [replay] = [each for each in build("examples/replay-aws") if each["kind"] == "Deployment"]
    pod = as_pod(replay["spec"]["template"], "replay")
    container = containers(pod)["collector"]
    folder = environ(container, pod)["XDG_CACHE_HOME"]
    [mount] = [each for each in container["volumeMounts"] if each["mountPath"] == folder]
    assert any(
        each["name"] == mount["name"] and "emptyDir" in each for each in pod["spec"]["volumes"]
    )
