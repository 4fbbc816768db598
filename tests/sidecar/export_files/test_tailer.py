import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.sidecar.sources.export_files import folder as folder_module
from collector.sidecar.sources.export_files import reading
from collector.sidecar.sources.export_files.tailer import POLL_BYTES
from tests.sidecar.export_files.samples import (
    FILES,
    NODE,
    SESSION,
    append,
    drain,
    export_folder,
    numbers,
    tailer,
    task,
    tasks,
)
from tests.support.sources import core

NAME = "event_EXPORT_TASK_7.log"


@pytest.fixture
def folder(tmp_path):
    return export_folder(tmp_path / "ray")


@pytest.fixture
def start(tmp_path, folder):
    return lambda **env: core(tmp_path / "ray", tmp_path / "store", **env)


def make_still(folder):
    os.utime(folder, (1, 1))


async def test_the_recording_is_stored_by_job_with_its_secrets_hidden(folder, start):
    shutil.copytree(FILES, folder, dirs_exist_ok=True)
    async with start() as c:
        await drain(tailer(c))
        events = await c.events()
        assert not await c.stored("rejected")
    assert len({event["eventType"] for event in events}) == 10
    assert {event["sessionName"] for event in events} == {SESSION}
    assert c.ledger.totals["events_accepted"] == len(events)
    assert "DEMO_VALUE" in json.dumps(events) and "not-a-secret" not in json.dumps(events)
    assert (c.store_dir / c.keys.folder(NODE, "job_events/02000000")).is_dir()


async def test_a_half_written_line_is_waited_for(folder, start):
    line = task(2)
    append(folder / NAME, task(1) + line[:30])
    async with start() as c:
        source = tailer(c)
        assert await source.poll() is False
        assert numbers(await c.events()) == [1]
        append(folder / NAME, line[30:])
        await source.poll()
        assert numbers(await c.events()) == [1, 2]
        assert not await c.stored("rejected")


async def test_a_restart_goes_on_across_a_rotation_that_it_missed(folder, start):
    append(folder / NAME, tasks([1, 2]))
    async with start() as c:
        await drain(tailer(c))
    append(folder / NAME, task(3))
    (folder / NAME).rename(folder / f"{NAME}.2")
    append(folder / f"{NAME}.1", task(4))
    append(folder / NAME, task(5))
    async with start() as c:
        await drain(tailer(c))
        assert numbers(await c.events()) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("state", [b"", b"{", b'{"event_EXPORT_TASK_7.log": 3}', b"\xff"])
async def test_lost_positions_only_repeat_events_under_the_same_ids(folder, start, state):
    append(folder / NAME, tasks([1, 2]))
    async with start() as c:
        await drain(tailer(c))
        c.spool.state_path(SESSION, "exports.json").write_bytes(state)
        await drain(tailer(c))
        events = await c.events()
    assert numbers(events) == [1, 2, 1, 2]
    assert events[:2] == events[2:]


@given(st.lists(st.sampled_from(["write", "half", "rotate", "poll", "restart"]), max_size=25))
async def test_each_record_comes_once_and_in_order(tmp_path_factory, steps):
    root = tmp_path_factory.mktemp("steps")
    live = export_folder(root / "ray") / NAME
    written, rest, backups = 0, b"", 0
    async with core(root / "ray", root / "store") as c:
        source = tailer(c)
        for step in [*steps, "write", "poll"]:
            if step in ("write", "half", "rotate"):
                line, written = task(written), written + 1
                cut = 25 if step == "half" else len(line)
                append(live, rest + line[:cut])
                rest = line[cut:]
            if step == "rotate":
                for age in range(backups, -1, -1):
                    os.rename(f"{live}.{age}" if age else live, f"{live}.{age + 1}")
                backups += 1
            elif step == "restart":
                source = tailer(c)
            elif step == "poll":
                await drain(source)
        assert numbers(await c.events()) == list(range(written))
        assert c.losses == []


async def test_a_file_that_is_rewritten_in_place_is_read_anew(folder, start):
    append(folder / NAME, tasks([1, 2]))
    async with start() as c:
        source = tailer(c)
        await drain(source)
        (folder / NAME).write_bytes(tasks([3, 4, 5]))
        await drain(source)
        assert numbers(await c.events()) == [1, 2, 3, 4, 5]


async def test_bad_lines_are_rejected_and_their_neighbours_kept(folder, start):
    huge = b'{"x":"' + b"y" * (reading.MAX_LINE_BYTES + 300_000) + b'"}\n'
    large = task(3, state_updates={"error_info": {"error_message": "z" * 300_000}})
    append(folder / f"{NAME}.1", task(1) + b'{"cut')
    append(folder / NAME, b"oops\n\n" + task(2) + huge + large + task(4))
    async with start() as c:
        await drain(tailer(c))
        assert numbers(await c.events()) == [1, 2, 3, 4]
        cut, oops, long = await c.stored("rejected")
    assert (cut["text"], oops["text"]) == ('{"cut', "oops")
    assert oops["reason"].startswith(f"{NAME} at byte 0: ")
    assert "over 4 MiB" in long["reason"]


async def test_nothing_is_passed_over_while_the_spool_refuses(folder, start):
    shutil.copy(FILES / "event_EXPORT_ACTOR.log", folder)
    async with start() as c:
        c.spool.root.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(c.spool.root, ignore_errors=True)
        c.spool.root.write_text("in the way")
        source = tailer(c)
        assert [await source.poll(), await source.poll()] == [False, False]
        assert source.unread == (FILES / "event_EXPORT_ACTOR.log").stat().st_size
        c.spool.root.unlink()
        await drain(source)
        kinds = [event["eventType"] for event in await c.events()]
    assert (kinds.count("ACTOR_DEFINITION_EVENT"), len(kinds), source.unread) == (8, 40, 0)


async def test_a_turn_is_bounded_and_shared_between_files(folder, start):
    append(folder / NAME, tasks(range(20_000)))
    append(folder / "event_EXPORT_TASK_8.log", task(20_000))
    async with start() as c:
        source = tailer(c)
        assert await source.poll() is True
        first = numbers(await c.events())
        assert 20_000 in first
        assert len(first) * len(task(0)) < POLL_BYTES + reading.CHUNK_BYTES
        await drain(source)
        assert sorted(numbers(await c.events())) == list(range(20_001))


async def test_an_idle_turn_looks_at_few_files_and_none_is_forgotten(folder, start, monkeypatch):
    for pid in range(1, 2001):
        (folder / f"event_EXPORT_TASK_{pid}.log").touch()
    make_still(folder)
    async with start() as c:
        source = tailer(c)
        await drain(source)
        calls = []
        with monkeypatch.context() as patch:
            for name in ("lstat", "open", "listdir"):
                real = getattr(os, name)
                patch.setattr(os, name, lambda *a, n=name, f=real: calls.append(n) or f(*a))
            await source.poll()
        assert calls == ["lstat"] * folder_module.IDLE_FILES_PER_SCAN
        for pid in range(1, 2001, 100):
            append(folder / f"event_EXPORT_TASK_{pid}.log", task(pid))
        for _ in range(2000 // folder_module.IDLE_FILES_PER_SCAN):
            await source.poll()
        assert len(await c.events()) == 20
        for pid in range(2, 2001, 100):
            append(folder / f"event_EXPORT_TASK_{pid}.log", task(pid))
        await drain(source, final=True)
        assert len(await c.events()) == 40


async def test_a_file_that_is_removed_unread_is_named_as_a_loss(folder, start):
    append(folder / NAME, tasks(range(10_000)))
    async with start() as c:
        source = tailer(c)
        await source.poll()
        (folder / NAME).unlink()
        await drain(source)
        make_still(folder)
        await drain(source)
        read = len(tasks(numbers(await c.events())))
    assert c.losses == [("export_removed", NAME)]
    assert read + c.ledger.losses[0].bytes == len(tasks(range(10_000)))


async def test_links_and_pipes_are_passed_over(folder, start, tmp_path):
    (tmp_path / "elsewhere").write_bytes(task(9))
    (folder / "event_EXPORT_TASK_1.log").symlink_to(tmp_path / "elsewhere")
    os.mkfifo(folder / "event_EXPORT_TASK_2.log")
    (folder / "event_EXPORT_TASK_3.log").mkdir()
    append(folder / NAME, task(1))
    async with start() as c:
        await drain(tailer(c))
        assert numbers(await c.events()) == [1]


async def test_each_session_gets_its_own_events(folder, start, tmp_path):
    older = "session_2026-12-24_00-00-00_000000_1"
    append(export_folder(tmp_path / "ray", older) / NAME, task(1))
    append(folder / NAME, task(2))
    async with start() as c:
        await drain(tailer(c))
        events = await c.events()
    assert dict(zip(numbers(events), (e["sessionName"] for e in events), strict=True)) == {
        1: older,
        2: SESSION,
    }
