"""Batches that are large, interrupted or concurrent, sent as Ray sends them."""

import asyncio
import io
import json

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from structlog.testing import capture_logs

from collector.rayio import json_array
from collector.sidecar.sources.push import EventReceiver, large, receiver
from collector.sidecar.spool import SpoolUnavailable
from tests.support.events import RECORDINGS, event
from tests.support.session import FakeSession
from tests.support.sources import core

MIB = 2**20
BATCH_SIZE_VARIABLE = "RAY_DASHBOARD_AGGREGATOR_AGENT_MAX_EVENT_SEND_BATCH_SIZE"


class Port:
    def __init__(self, core, server):
        self.core, self._server = core, server
        self.answered = asyncio.Queue()

    async def post(self, events, **style):
        body = json.dumps(events, **style).encode()
        async with (
            aiohttp.ClientSession() as http,
            http.post(self._server.make_url("/"), data=io.BytesIO(body)) as response,
        ):
            await self.answered.get()
            return response.status

    async def begin(self, events, size):
        """Send only the start of a batch. Returns the connection."""
        body = json.dumps(events).encode()
        _, writer = await asyncio.open_connection("127.0.0.1", self._server.port)
        head = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(body)
        writer.write(head + body[:size])
        return writer

    async def time_out(self, events, size):
        """Send the start of a batch and hang up, as Ray does after 3 s."""
        writer = await self.begin(events, size)
        writer.write_eof()
        await self.answered.get()
        writer.close()


@pytest.fixture
async def port(root, tmp_path):
    FakeSession(root)

    async def handle(request):
        try:
            # As in the daemon, and unlike in aiohttp's test server, a hang-up cancels nothing.
            return await asyncio.shield(task := asyncio.create_task(events.handle(request)))
        finally:
            task.add_done_callback(made.answered.put_nowait)

    app = web.Application()
    app.router.add_post("/", handle)
    async with core(root, tmp_path / "store") as c, Server(app) as server:
        events = EventReceiver(c.intake, c.spool, c.ledger, allow_remote=False)
        made = Port(c, server)
        yield made


def batch(mib):
    return [event(note="é" + "x" * 70_000) for _ in range(mib * 15)]


@pytest.mark.parametrize("indent", [None, 1])
async def test_a_large_batch_is_stored_in_order_and_redacted(port, indent):
    def env(value):
        return json.dumps({"env_vars": {"A": value}, "pip": ["x" * 70_000]})

    events = [event(serializedRuntimeEnv=env("hunter2")) for _ in range(60)]
    assert await port.post(events, indent=indent) == 200
    stored = await port.core.events()
    assert [each["eventId"] for each in stored] == [each["eventId"] for each in events]
    [kept] = {each["taskLifecycleEvent"]["serializedRuntimeEnv"] for each in stored}
    assert json.loads(kept) == json.loads(env("<redacted>"))


async def test_a_batch_that_ray_sends_again_goes_on_where_it_stopped(port):
    events = batch(8)
    await port.time_out(events, 4 * MIB)
    assert 0 < port.core.ledger.totals["events_accepted"] < len(events)
    await port.time_out(events, 7 * MIB)
    assert await port.post(events) == 200
    assert await port.post(events) == 200  # The answer came too late for Ray.
    assert (await port.core.events(), port.core.losses) == (events, [])


async def test_batches_of_several_nodes_each_go_on_where_they_stopped(port):
    batches = [batch(4) for _ in range(5)]
    for events in batches[:4]:
        await port.time_out(events, 3 * MIB)
    statuses = [await port.post(events) for events in (batches[4], *batches)]
    assert statuses == [503] + [200] * 5
    stored = sorted(each["eventId"] for each in await port.core.events())
    assert stored == sorted(each["eventId"] for events in batches for each in events)


async def test_a_spool_that_fails_in_mid_batch_repeats_and_loses_nothing(port, monkeypatch):
    events, append, calls = batch(5), port.core.spool.append, []

    def every_second_time(*arguments, **options):
        calls.append(None)
        if len(calls) % 2 == 0:
            raise SpoolUnavailable("the disk is full")
        append(*arguments, **options)

    monkeypatch.setattr(port.core.spool, "append", every_second_time)
    statuses = [await port.post(events) for _ in range(8)]
    assert (statuses[:3], statuses[-1]) == ([503] * 3, 200)
    assert await port.core.events() == events


async def test_another_batch_that_begins_alike_is_not_taken_for_a_retry(port):
    first = batch(3)
    second = [*first[:-1], {**first[-1], "eventId": first[-1]["eventId"].upper()}]
    assert [await port.post(events) for events in (first, second, second)] == [200, 503, 200]
    assert await port.core.events() == first + second


async def test_past_the_limit_the_loss_is_named_and_ray_goes_on(port, monkeypatch):
    monkeypatch.setattr(large, "MAX_BATCH_BYTES", 3 * MIB)
    events, later = batch(12), [event()]
    with capture_logs() as lines:
        assert [await port.post(each) for each in (events, events, later)] == [200] * 3
    assert await port.core.events() == events[:44] + later
    [loss] = port.core.ledger.losses
    assert (loss.kind, loss.count, loss.bytes // MIB) == ("events_dropped", 1, 9)
    assert BATCH_SIZE_VARIABLE in lines[0]["hint"]


async def test_a_batch_that_can_never_arrive_in_time_does_not_block_ray(port):
    events = batch(8)
    await port.time_out(events, 6 * MIB)
    for _ in range(5):
        await port.time_out(events, 3 * MIB)
    assert port.core.losses == []
    with capture_logs() as lines:
        assert await port.post(events) == 200
    assert port.core.losses == [("events_dropped", "the end of a batch")]
    assert "CPU limit" in lines[0]["hint"] and BATCH_SIZE_VARIABLE in lines[0]["hint"]


async def test_one_huge_event_is_a_named_loss_and_its_neighbours_are_kept(port):
    events = [event(), event(note="x" * json_array.MAX_ELEMENT_BYTES), event()]
    assert await port.post(events) == 200
    assert await port.core.events() == events[::2]
    assert port.core.losses == [("events_dropped", "a large event")]


async def test_many_senders_at_once_are_asked_to_come_back(port, monkeypatch):
    monkeypatch.setattr(receiver, "_MAX_REQUESTS", 3)
    slow = [await port.begin([event()], 10) for _ in range(3)]
    assert await port.post([event()]) == 503
    for writer in slow:
        writer.close()
        await port.answered.get()
    assert await port.post([event()]) == 200


async def test_a_kubernetes_event_is_filed_under_the_current_session(port):
    events = json.loads((RECORDINGS / "platform-event.json").read_text())
    assert await port.post(events) == 200
    assert await port.core.stored("node_events") == events
    assert list((port.core.store_dir / port.core.keys.prefix).glob("*/node_events/*"))
    assert port.core.ledger.totals["events_rejected"] == 0
