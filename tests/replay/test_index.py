"""The index as a cache: whatever happens to it, answers come from the stored events."""

import asyncio
import gzip
import json
import os
import shutil
from datetime import UTC, datetime

import pytest

from collector.common import clock
from collector.history import session as sessions
from collector.history.index import cache, database, parts, update
from collector.history.session import Session
from collector.settings import SettingsError
from tests.replay import stored as made
from tests.replay.serving import COLLECTOR, WatchedStore
from tests.replay.stored import HEAD, Recording, Stored, lines


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ray-history-collector"


@pytest.fixture
def always_stale(monkeypatch):
    monkeypatch.setattr(sessions, "GROWING_SECONDS", 0)
    monkeypatch.setattr(sessions, "STILL_SECONDS", 0)


@pytest.fixture
def usual_memory():
    """`collector metrics` lowers the process's limit, and other tests run it in this process."""
    database._shared.cache_clear()
    yield
    database._shared.cache_clear()


def opened(stored):
    return Session(WatchedStore(stored.root), stored.keys)


async def names(session):
    return [each.name for each in await (await session.history()).tasks.select("true")]


async def everything(session):
    tasks = (await session.history()).tasks
    attempts = [each async for page in tasks.pages("true", {}) for each in page]
    return attempts, await tasks.spans(attempts)


def finished(number, name):
    return made.task(number, ("FINISHED", 1), name=name)


async def test_after_a_restart_no_object_is_read_and_nothing_is_forgotten(stored):
    evicted = {"objectKind": "Pod", "objectName": "w", "reason": "Evicted"}
    news = made.event("platformEvent", evicted, timestamp=made.at(3), severity="WARNING")
    key = stored.segment(lines([*finished(1, "a"), *made.node(), news, news]) + b"junk\n")
    await opened(stored).history()
    again = opened(stored)
    history = await again.history()
    assert (await names(again), list(history.nodes)) == (["a"], [bytes.fromhex(HEAD)])
    assert [(each.ns, each.reason) for each in history.platform_events] == [(made.ns(3), "Evicted")]
    assert again.problems.bad_lines == 1
    assert key not in again.store.reads


async def test_slices_and_later_events_give_what_one_fold_gives(
    tmp_path, monkeypatch, always_stale
):
    events = Recording("push").events()
    whole, growing = Stored(tmp_path / "whole"), Stored(tmp_path / "growing")
    whole.events(events)
    expected = await everything(opened(whole))
    assert len(expected[0]) > 30

    monkeypatch.setattr(update, "BATCH_BYTES", 150_000)
    monkeypatch.setattr(update, "MAX_PARTS", 2)
    monkeypatch.setattr(parts, "SLICE_BYTES", 150_000)
    late, session = events[::10], opened(growing)
    growing.events([event for number, event in enumerate(events) if number % 10])
    first = (await session.history()).tasks
    before = await first.select("true")
    for some in (late[::2], late[1::2]):
        growing.events(some)
        latest = (await session.history()).tasks
    # The slices were kept, and the later events lie in one file beside them.
    assert len(first.paths) > 3
    assert latest.paths[1:-1] == first.paths[1:]
    assert await everything(session) == await everything(opened(growing)) == expected
    assert await first.select("true") == before != expected[0]


async def test_a_batch_holds_nothing_of_the_one_whose_files_it_took(stored, monkeypatch):
    monkeypatch.setattr(update, "BATCH_BYTES", 1)
    # Each is shorter than the one before, so what was left of that would be half a line.
    expected = ["x" * (40 - number) for number in range(8)]
    for number, name in enumerate(expected, 1):
        stored.events(finished(number, name))
    session = opened(stored)
    monkeypatch.delattr(update.Batch, "cleaned")
    assert await names(session) == expected


async def test_equal_demands_are_equal_texts(stored):
    demands = [{"CPU": 2.0}, {"CPU": 2}, {"CPU": "2"}, {"b": 1, "a": 0.5}, {"a": 0.5, "b": 1.0}, {}]
    stored.events([made.task(n, requiredResources=each)[0] for n, each in enumerate(demands, 1)])
    attempts = await (await opened(stored).history()).tasks.select("true")
    expected = ['{"CPU":2.0}'] * 3 + ['{"a":0.5,"b":1.0}'] * 2 + [None]
    assert [each.required_resources for each in attempts] == expected


async def test_a_list_finds_its_rows_in_whichever_slices_they_are(
    stored, monkeypatch, always_stale
):
    monkeypatch.setattr(parts, "SLICE_BYTES", 8000)
    stored.events([e for n in range(2, 90) for e in finished(n, "late" if n > 80 else f"t{n % 3}")])
    session = opened(stored)
    await session.history()
    stored.events([*finished(1, "t1"), *finished(90, "late")])
    tasks = (await session.history()).tasks
    assert len(tasks.paths) > 8
    for where in ("true", "name = 't1'", "name = 'late'"):
        expected = await tasks.select(where)
        for skip, limit in ((0, 5), (7, 20), (25, 3), (85, 10)):
            pages = tasks.pages(where, {}, skip=skip, limit=limit)
            assert [each async for page in pages for each in page] == expected[skip:][:limit]


async def test_long_texts_that_lie_close_together_fit_in_memory(stored, always_stale, usual_memory):
    def env(number):
        return f"{number:05}" * 12_000

    plain, heavy = range(1, 4001), range(4001, 6001)
    stored.events([event for n in plain for event in finished(n, "plain")])
    stored.events([made.task(n, serializedRuntimeEnv=env(n))[0] for n in heavy], zipped=True)
    session = opened(stored)
    await session.history()
    # These few bytes replace the rows of all the heavy tasks.
    stored.events([finished(n, "")[1] for n in heavy])
    found = []
    async for page in (await session.history()).tasks.pages("state = 'FINISHED'", {}, skip=4000):
        assert sum(len(each.runtime_env) for each in page) < 8 * 2**20
        found += [int(each.task_id[:16], 16) for each in page]
        assert page[-1].runtime_env == env(found[-1])
    assert found == list(heavy)


async def test_a_task_that_submitted_a_million_others_keeps_every_span(stored, usual_memory):
    def submitted(first):
        [event] = made.span(1)
        event["taskProfileEvents"]["profileEvents"]["events"] = [
            {"startTime": str(n), "eventName": "submit_task", "extraData": "{}" + " " * 100}
            for n in range(first, first + 1000)
        ]
        return event

    stored.events(finished(1, "parent"))
    for first in range(0, 10**6, 250_000):
        stored.events(map(submitted, range(first, first + 250_000, 1000)), zipped=True)
    tasks = (await opened(stored).history()).tasks
    batches = tasks.all_spans(await tasks.select("true"))
    starts = [span.start async for batch in batches for _, spans in batch for span in spans]
    assert sorted(starts) == list(range(10**6))


async def test_only_the_new_lines_of_a_grown_object_are_folded(stored, monkeypatch, always_stale):
    begun, more = lines(finished(1, "a")) + b"junk\n", lines(finished(2, "b"))
    key, session = stored.segment(gzip.compress(begun + more[:9]), zipped=True), opened(stored)
    assert (await names(session), session.problems.bad_lines) == (["a"], 2)
    folded, fold = [], update.folding.fold
    monkeypatch.setattr(update.folding, "fold", lambda c, b: folded.append(b.weight) or fold(c, b))
    stored.put(key, gzip.compress(begun + more))
    assert (await names(session), session.problems.bad_lines) == (["a", "b"], 1)
    assert folded == [len(more)]


async def test_events_that_left_the_store_leave_the_index(stored, always_stale):
    first, second = stored.events(finished(1, "secret")), stored.events(finished(2, "b"))
    session = opened(stored)
    assert await names(session) == ["secret", "b"]
    stored.put(first, lines(finished(1, "scrubbed")))
    assert await names(session) == ["scrubbed", "b"]
    (stored.root / second).unlink()
    assert await names(opened(stored)) == ["scrubbed"]


async def test_a_deleted_or_damaged_cache_is_made_again(stored, home):
    stored.events([*finished(1, "a"), *made.node()])
    session = opened(stored)
    await session.history()
    shutil.rmtree(home)
    assert await names(session) == ["a"]
    for place in range(4):
        files = sorted(home.glob("kept/*/*"), key=lambda file: (file.stat().st_size, file.name))
        assert len(files) == 4
        files[place].write_bytes(files[place].read_bytes()[:20])
        session = opened(stored)
        assert await names(session) == ["a"]
        assert (await session.history()).nodes


async def test_a_session_opens_with_no_writable_folder(stored, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "file"))
    stored.events([*finished(1, "a"), *made.span(1)])
    [attempt], spans = await everything(opened(stored))
    assert list(spans) == [attempt.key]
    assert "indexed in memory" in caplog.text


async def test_two_processes_share_a_cache_and_clear_what_a_killed_one_left(tmp_path, home):
    stored = Recording("push").store(tmp_path / "store")
    (left := home / "scratch" / "killed").mkdir(parents=True)
    (left / "file").touch()

    async def timeline():
        command = [*COLLECTOR, "timeline", "latest", "--store", stored.root]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        return json.loads((await process.communicate())[0])

    one, other = await asyncio.gather(timeline(), timeline())
    assert one == other != []
    assert os.listdir(home / "scratch") == []


def test_the_least_recently_used_folders_go_but_not_the_files_in_use(home, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    a, b, c = map(cache.Folder, "abc")
    a.write("x", bytes(400_000))
    b.write("x", bytes(400_000))
    held = b.get("x")
    for folder in home.glob("kept/*"):
        os.utime(folder, (1, 1))
    assert a.read("x")
    c.write("x", bytes(400_000))
    assert [folder.names() for folder in (a, b, c)] == [["x"], [], ["x"]]
    assert os.path.getsize(held.path) == 400_000
    assert home.stat().st_mode & 0o077 == 0

    monkeypatch.setenv(cache.LIMIT_VARIABLE, "4GB")
    with pytest.raises(SettingsError, match="whole number of MiB"):
        cache.size_limit()


async def test_a_large_running_session_is_not_listed_node_by_node(stored, monkeypatch):
    def beat(node, events):
        counts = {"events_accepted": events}
        stored.manifest(node, "running", heartbeat_at=datetime.now(UTC), counts=counts)

    nodes = [HEAD, *(f"{number:056x}" for number in range(199))]
    for node in nodes:
        beat(node, 0)
    session, listed = opened(stored), []
    await session.history()
    objects = session.store.objects
    monkeypatch.setattr(session.store, "objects", lambda at: listed.append(at) or objects(at))
    stored.events(finished(1, "on the head"))
    stored.events(finished(2, "on a worker"), nodes[1])
    beat(nodes[1], 2)

    now = clock.now()
    monkeypatch.setattr(clock, "now", lambda: now + 11)
    assert await names(session) == ["on the head"]
    assert len(session.store.reads[stored.keys.manifest(nodes[2])]) == 1
    monkeypatch.setattr(clock, "now", lambda: now + 41)
    assert await names(session) == ["on the head", "on a worker"]
    assert {at.removeprefix(stored.keys.prefix)[:56] for at in listed if "events" in at} == set(
        nodes[:2]
    )
