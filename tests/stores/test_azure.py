"""What is peculiar to Azure, against Azurite."""

import base64
import itertools
import urllib.request

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.stores.azure import blocks
from collector.stores.base import Conflict, Denied
from tests.support.fault_proxy import Reply
from tests.support.stores import MIB, content, first, holds

ID = blocks.new_id()


@pytest.fixture
def backend():
    return "azure"


def grow(committed, size):
    kept, sends = blocks.plan(committed, size)
    assert kept == committed[: len(kept)]
    assert sends[0][0] == sum(block.size for block in kept) and sends[-1][1] == size
    assert all(a[1] == b[0] for a, b in itertools.pairwise(sends))
    added = [blocks.Block(ID, end - start) for start, end in sends]
    return kept + added, size - sends[0][0]


@settings(max_examples=20)
@given(count=st.sampled_from([0, 40, 49_999, 50_000]), added=st.integers(1, 2**39))
def test_blocks_stay_within_the_limits(count, added):
    committed = [blocks.Block(ID, 4 * MIB)] * count
    grown, _ = grow(committed, count * 4 * MIB + added)
    assert len(grown) <= 50_000
    assert max(block.size for block in grown) <= 4000 * MIB


@pytest.mark.parametrize(("step", "most_times"), [(100, 3), (10_000, 3), (1_024_000, 2)])
def test_many_appends_keep_the_list_short(step, most_times):
    committed, sent = grow([], size := MIB)
    for _ in range(2000):
        committed, more = grow(committed, size := size + step)
        sent += more
    assert len(committed) <= size / (4 * MIB) + 3 * blocks.MERGE_COUNT
    assert sent <= most_times * size


async def test_merged_blocks_hold_the_same_bytes(store, monkeypatch):
    monkeypatch.setattr(blocks, "MERGE_COUNT", 4)
    stored = await store.put("k", content(MIB))
    for size in range(MIB + 1, MIB + 12):
        stored = await store.append("k", content(size), stored)
    assert await holds(store, "k", content(size))


async def test_a_blob_from_another_writer(connect, monkeypatch):
    """KubeRay's collector uses longer block ids, or none."""
    store = connect()
    with monkeypatch.context() as patch:
        ids = (base64.b64encode(b"%064d" % n).decode() for n in itertools.count())
        patch.setattr("collector.stores.azure.store.new_id", lambda: next(ids))
        stored = await store.put("k", content(MIB))
    for size in (MIB + 1, MIB + 2, MIB + 3):
        stored = await store.append("k", content(size), stored)
        assert await holds(store, "k", content(size))


@pytest.mark.parametrize("code", ["InvalidBlobOrBlock", "BlockCountExceedsLimit"])
async def test_leftover_blocks_do_not_block_a_blob(store, proxy, code):
    await store.put("other", content(1))
    refusal = Reply(400, headers={"x-ms-error-code": code})
    proxy.intercept = first(1, lambda request: request.query.get("comp") == "block", refusal)
    await store.put("k", content(9 * MIB))
    assert await holds(store, "k", content(9 * MIB))


async def test_a_commit_is_conditional(store, proxy, server, bucket):
    stored = await store.put("k", content(MIB))

    def replace_meanwhile(request):
        if request.query.get("comp") == "block":
            url = f"{server.url()}/{bucket}/root/dir/k?{server.signature()}"
            headers = {"x-ms-blob-type": "BlockBlob", "Content-Type": "text/plain"}
            urllib.request.urlopen(urllib.request.Request(url, b"new", headers, method="PUT"))

    proxy.intercept = replace_meanwhile
    with pytest.raises(Conflict):
        await store.append("k", content(MIB + 1), stored)
    assert await store.read("k") == b"new"


async def test_a_blob_without_blocks_has_no_etag_in_its_list(store, proxy):
    stored = await store.put("k", content(MIB))
    no_blocks = Reply(200, b"<BlockList><CommittedBlocks /></BlockList>")
    proxy.intercept = lambda request: no_blocks if "blocklisttype" in request.query else None
    await store.append("k", content(MIB + 1), stored)
    assert await holds(store, "k", content(MIB + 1))
    with pytest.raises(Conflict):
        await store.append("k", content(MIB + 2), stored)


async def test_a_shared_access_signature(connect, server, proxy):
    def signed(permissions):
        text = f"BlobEndpoint={server.url(proxy.port)};SharedAccessSignature=?"
        return connect(AZURE_STORAGE_CONNECTION_STRING=text + server.signature(permissions))

    store = signed("rwdlc")
    await store.append("k", content(MIB + 1), await store.put("k", content(MIB)))
    assert await holds(signed("r"), "k", content(MIB + 1))
    with pytest.raises(Denied) as caught:
        await signed("r").put("k", content(1))
    assert "rwdl" in caught.value.hint
    assert "sig=" not in str(caught.value)
