import asyncio

import pytest

from collector.stores.base import StoreError
from collector.stores.local import LocalStore
from tests.support.events import event
from tests.support.rig import Rig
from tests.support.session import FakeSession


@pytest.fixture
def killed(tmp_path, root):
    """A node that was killed a moment ago, with two logs ahead of their objects."""
    ray = FakeSession(root)

    async def live():
        rig = Rig(tmp_path, root)
        for number in range(5):
            for name in ("a.log", "b.log"):
                ray.write(name, b"%099d\n" % number)
            rig.post([event()])
            await rig.step(5)
        await rig.close()
        return rig

    return asyncio.run(live())


def test_a_node_that_may_be_running_is_left_alone(run, killed):
    before = killed.plain()
    status, out, err = run("repair", "latest", store=killed.folder)
    assert (status, killed.plain()) == (0, before)
    assert "Nothing to repair" in out and "1 running node" in err


def test_it_can_be_interrupted_and_repeated(run, killed, monkeypatch):
    seen, put = killed.logs(), LocalStore.put

    async def fail(store, key, body):
        if key.endswith("b.log"):
            raise StoreError("connection reset")
        return await put(store, key, body)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "put", fail)
        assert run("repair", "latest", "--force", store=killed.folder)[0] == 1
    assert killed.logs() == seen != killed.logs(plain=True)
    assert run("repair", "latest", "--force", store=killed.folder)[1].startswith(
        "Repaired 1 object"
    )
    assert killed.logs(plain=True) == seen
    assert run("repair", "latest", "--force", store=killed.folder)[1].startswith("Nothing")


def test_a_missing_pack_is_named_in_the_manifest(run, killed):
    sorted(killed.folder.rglob("*.pack"))[1].unlink()
    status, _, err = run("repair", "latest", "--force", store=killed.folder)
    assert (status, "1 pack could not be read" in err) == (1, True)
    assert len(killed.logs(plain=True)["a.log"]) == 500
    assert [loss["kind"] for loss in killed.manifest()["losses"]] == ["journal_damaged"]
