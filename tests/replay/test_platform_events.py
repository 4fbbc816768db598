import json

from collector.rayio.endpoints import PLATFORM_EVENTS
from tests.replay.serving import viewing
from tests.replay.stored import RECORDINGS, Stored

[EVICTION] = json.loads((RECORDINGS / "platform-event.json").read_text())


def at(minute, fraction=""):
    return EVICTION | {
        "eventId": f"{minute:04}",
        "timestamp": f"2026-01-10T12:{minute:02}:00{fraction}Z",
    }


async def test_polled_and_pushed_events_are_joined_newest_first(tmp_path):
    stored = Stored(tmp_path)
    stored.events([at(1), at(2, ".500000000"), at(4)])
    stored.answer(PLATFORM_EVENTS, {"data": {"events": [at(3), at(2, ".500")]}})
    async with viewing(stored) as viewer:
        events = (await viewer.data(PLATFORM_EVENTS))["events"]
    assert [event["timestamp"][14:16] for event in events] == ["04", "03", "02", "01"]
    assert events[1:3] == [at(3), at(2, ".500")]
    source = {"platform": "KUBERNETES", "component": "kubelet"}
    assert events[0]["platformEvent"] == EVICTION["platformEvent"] | {"source": source}
    assert events[0]["severity"] == "WARNING"


async def test_the_tab_shows_only_where_ray_watched_them(tmp_path):
    stored = Stored(tmp_path)
    for types, status in [(["TASK_PROFILE_EVENT"], 404), (["PLATFORM_EVENT"], 200)]:
        stored.manifest(event_types=types)
        async with viewing(stored) as viewer:
            response = await viewer.client.head(stored.url + PLATFORM_EVENTS[1:])
        assert response.status == status
