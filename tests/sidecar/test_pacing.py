"""What the mirror sends, and when, in virtual time."""

import itertools
import os

from collector.sidecar.ledger import Ledger
from collector.sidecar.mirror import Item, Mirror, Priority
from tests.support.events import event
from tests.support.session import NODE, FakeSession, prefix

KIB, MIB = 2**10, 2**20


class Log(Item):
    """Sizes only, so that hours of many files cost nothing."""

    key = "log"

    def __init__(self, priority, clock, size=0):
        super().__init__(priority)
        self.size, self.stored, self.times, self.carried = size, size, [], 0
        self._clock = clock

    @property
    def unsent(self):
        return self.size - self.stored

    def repeated(self, store):
        return self.stored

    async def send(self, store):
        self.stored = self.size
        self.carried += self.size
        self.times.append(self._clock())
        return True


async def grow(rig, logs, seconds, step=1):
    mirror = Mirror(rig.store, 10, Ledger(), lambda: rig.now)
    for _ in range(seconds // step):
        for log in logs:
            log.size += 10
            mirror.want(log)
        rig.now += step
        mirror.tick()
        await mirror.idle()


def longest_gap(log):
    return max(later - earlier for earlier, later in itertools.pairwise(log.times))


async def test_an_hour_at_100_kib_a_second(root, make_rig):
    path = FakeSession(root).write("worker-1.out", b"")
    rig = make_rig()
    rig.store.append_from = 5 * MIB
    stored = rig.folder / prefix() / NODE / "logs/worker-1.out"
    lag = 0
    for second in range(5, 3601, 5):
        os.truncate(path, second * 100 * KIB)
        await rig.step(5)
        lag = max(lag, second - (stored.stat().st_size if stored.exists() else 0) / (100 * KIB))
    assert await rig.finish()
    assert stored.stat().st_size == path.stat().st_size
    assert lag <= 60
    assert rig.store.bytes_sent <= 1.1 * path.stat().st_size
    stored.unlink()


async def test_rays_chatter_is_rationed_and_a_workers_output_is_not(make_rig):
    rig = make_rig()
    chatter = [Log(Priority.CHATTER, lambda: rig.now) for _ in range(12)]
    output = Log(Priority.OUTPUT, lambda: rig.now)
    await grow(rig, [*chatter, output], 1200)
    assert sum(len(log.times) for log in chatter) / 20 < 18
    assert max(map(longest_gap, chatter)) <= 52
    assert longest_gap(output) <= 11


async def test_a_busy_node_keeps_to_its_budget_and_starves_nothing(make_rig):
    rig = make_rig()
    logs = [Log(Priority.OUTPUT, lambda: rig.now, MIB) for _ in range(100)]
    logs.append(Log(Priority.CHATTER, lambda: rig.now, MIB))
    await grow(rig, logs, 1000, step=2)
    assert sum(log.carried for log in logs) < 1200 * MIB
    assert max(map(longest_gap, logs)) < 200


async def test_rewrites_of_a_large_file_are_paced_where_the_store_cannot_append(make_rig):
    rig = make_rig()
    large = Log(Priority.OUTPUT, lambda: rig.now, 200 * MIB)
    small = Log(Priority.OUTPUT, lambda: rig.now)
    await grow(rig, [large, small], 1000)
    assert 4 <= len(large.times) <= 6
    assert longest_gap(small) <= 12


async def test_retries_back_off_with_jitter_and_nothing_is_deleted(root, make_rig):
    ray = FakeSession(root)
    rig = make_rig()
    rig.store.fault = "down"
    events = [event() for _ in range(3)]
    rig.post(events)
    for number in range(200):
        ray.write(f"{number}.log", b"text")
    for _ in range(300):
        await rig.step(2)
    late = [at for at in rig.store.attempts if at > 1100]
    gaps = {later - earlier for earlier, later in itertools.pairwise(late)}
    assert 25 < len(late) < 70
    assert len(gaps) > 2
    rig.store.fault = None
    await rig.step(16)
    await rig.step(1)
    assert rig.events() == events
    assert len(rig.logs()) == 200
