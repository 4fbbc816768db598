"""What `collector/stores/base.py` promises, for every store."""

import asyncio
import contextlib
import time

import pytest

from collector.stores.base import PART_BYTES, BytesBody, Conflict, NotFound, Refused
from tests.support.stores import MIB, WatchedBody, content, holds, keys

LARGE = PART_BYTES + MIB + 1
GROWABLE = 5 * MIB


@pytest.fixture(params=["local", "moto", "minio", "gcs", "azure", "oss"])
def backend(request):
    return request.param


async def test_put_replaces_and_stat_agrees(store):
    tags = set()
    for size in (5, 0, 100_000, MIB, PART_BYTES, LARGE, 1):
        body = WatchedBody(content(size))
        stored = await store.put("a/b", body)
        assert stored.size == size
        assert await store.stat("a/b") == stored
        assert await holds(store, "a/b", content(size))
        assert all(end - start <= PART_BYTES for start, end in body.reads)
        tags.add(stored.tag)
    assert len(tags) == 7
    assert await keys(store) == ["a/b"]


async def test_read_is_a_slice(store):
    for data in (b"0123456789", b""):
        await store.put("k", BytesBody(data))
        for start, end in [
            (0, 1),
            (3, 7),
            (9, None),
            (0, 99),
            (10, None),
            (50, 60),
            (4, 4),
            (7, 2),
        ]:
            assert await store.read("k", start, end) == data[start:end]


async def test_missing_things(store):
    for _ in ("no bucket", "no object"):
        for call in (store.stat, store.read, lambda key: store.read(key, 0, 0)):
            with pytest.raises(NotFound):
                await call("a/none")
        await store.delete("a/none")
        assert await keys(store, "a/") == []
        assert [name async for name in store.folders("a/")] == []
        await store.put("other", content(1))


async def test_append_sends_only_new_bytes(store, proxy):
    stored = await store.put("log", content(GROWABLE))
    for size in (GROWABLE + 1, GROWABLE + 1, GROWABLE + LARGE):
        assert store.can_append(stored)
        body, before = WatchedBody(content(size)), stored.size
        proxy.reset_counts()
        stored = await store.append("log", body, stored)
        assert all(start >= before for start, _ in body.reads)
        assert proxy.bytes_sent < size - before + 2000
        assert stored.size == size
    assert await store.stat("log") == stored
    assert await holds(store, "log", content(size))
    assert await keys(store) == ["log"]


async def test_small_objects_grow_too(store):
    stored = await store.put("log", content(0))
    for size in (10, 11, MIB + 1, MIB + 2):
        stored = await store.append("log", content(size), stored)
        assert await holds(store, "log", content(size))


async def test_another_process_can_go_on_appending(connect):
    await connect().put("log", content(GROWABLE))
    store, body = connect(), WatchedBody(content(GROWABLE + 9))
    await store.append("log", body, await store.stat("log"))
    assert body.reads == [(GROWABLE, GROWABLE + 9)]
    assert await holds(store, "log", content(GROWABLE + 9))


@pytest.mark.parametrize("change", ["rewritten", "shortened", "deleted"])
async def test_append_never_builds_on_another_object(store, backend, change):
    if change == "rewritten" and backend in ("gcs", "moto"):
        pytest.skip("this emulator ignores preconditions")
    stored = await store.put("log", content(GROWABLE))
    if change == "deleted":
        await store.delete("log")
    else:
        await store.put("log", content(GROWABLE if change == "rewritten" else 7, offset=1))
    with contextlib.suppress(Conflict):
        await store.append("log", content(GROWABLE + 1), stored)
        assert await holds(store, "log", content(GROWABLE + 1))
    assert store.can_append(stored)


async def test_listing(store, connect):
    sizes = {"a/1": 1, "a/b/2": 2, "a/b/c/3": 3, "a/d/4": 0, "ab/5": 5, "top": 6}
    await asyncio.gather(*(store.put(key, content(size)) for key, size in sizes.items()))
    await connect(STORAGE_ROOT_DIR="root/dir2").put("a/outside", content(1))
    entries = [entry async for entry in store.objects("")]
    assert {entry.key: entry.size for entry in entries} == sizes
    assert all(abs(entry.modified - time.time()) < 600 for entry in entries)
    assert await keys(store, "a/b/") == ["a/b/2", "a/b/c/3"]
    assert sorted([name async for name in store.folders("")]) == ["a", "ab"]
    assert sorted([name async for name in store.folders("a/")]) == ["b", "d"]
    await store.delete("a/d/4")
    assert [name async for name in store.folders("a/")] == ["b"]
    assert "root/dir/top" in await keys(connect(STORAGE_ROOT_DIR=""))


async def test_awkward_keys(store):
    names = ["restful__api__v0__x?detail=1&limit=10", "a b+c", "100%25", "日本語", "#;=@'\"<>~(*)"]
    for name in names:
        await store.put(f"{name}/{name}", BytesBody(name.encode()))
    for name in names:
        assert await keys(store, f"{name}/") == [f"{name}/{name}"]
        assert await store.read(f"{name}/{name}") == name.encode()
    assert {name async for name in store.folders("")} == set(names)
    stored = await store.put(key := "".join(names), content(GROWABLE))
    await store.append(key, content(GROWABLE + 1), stored)
    assert store.can_append(stored)
    assert await holds(store, key, content(GROWABLE + 1))


async def test_no_key_leaves_the_root(store, proxy):
    for key in ("../x", "a/../../x", "/x", "a//b", "a/", "", "a\0b", "x" * 2000):
        with pytest.raises(Refused):
            await store.put(key, content(1))
    assert proxy.requests == []


@pytest.mark.parametrize("how", ["raises", "cancelled"])
async def test_a_write_that_ends_early_leaves_the_old_object(store, how):
    old = await store.put("k", content(GROWABLE))
    failure = OSError("the file is gone")

    def interrupt(start, end):
        if end > fatal_offset and how == "raises":
            raise failure
        if end > fatal_offset and not task.cancelling():
            task.cancel()

    writes = [(store.put, 2 * PART_BYTES + 1, MIB), (store.put, 2 * PART_BYTES + 1, PART_BYTES)]
    writes.append((lambda *given: store.append(*given, old), GROWABLE + LARGE, GROWABLE))
    if how == "raises":
        writes += [(store.put, 10, 0), (store.put, 900_000, 500_000)]
    for write, size, fatal_offset in writes:  # noqa: B007
        old = await store.stat("k")
        task = asyncio.create_task(write("k", WatchedBody(content(size), interrupt)))
        with pytest.raises(OSError if how == "raises" else asyncio.CancelledError) as caught:
            await task
        assert how == "cancelled" or caught.value is failure
        assert await holds(store, "k", content(GROWABLE))
        assert await keys(store) == ["k"]


async def test_many_writers_at_once(store):
    await asyncio.gather(*(store.put(f"k/{n}", content(n, offset=n)) for n in range(32)))
    found = await asyncio.gather(*(store.read(f"k/{n}") for n in range(32)))
    assert found == [content(n, offset=n).data for n in range(32)]


async def test_opening_makes_no_request(store, proxy, backend, bucket):
    assert store.location.endswith(
        "/store/root/dir" if backend == "local" else f"{bucket}/root/dir"
    )
    await store.close()
    assert proxy.requests == []
