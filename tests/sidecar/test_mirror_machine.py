"""Any order of writes, faults and crashes loses nothing without naming it.

At every moment, a reader sees a prefix of each file that holds all that was reported as sent.
"""

import asyncio
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from collector.stores.base import Immutable
from tests.support.events import event
from tests.support.rig import Rig
from tests.support.session import FakeSession

ROTATING = "raylet.out"
names = st.sampled_from(["worker-1.out", "serve/proxy.log"])
data = st.binary(min_size=1, max_size=30)


class MirrorMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        # So that a few dozen steps reach the third level of packs.
        self.patch = mock.patch("collector.sidecar.mirror.upkeep.FAN_IN", 2)
        self.patch.start()
        self.folder = Path(tempfile.mkdtemp())
        self.runner = asyncio.Runner()
        self.ray = FakeSession(self.folder / "ray")
        self.rig = Rig(self.folder, RAY_COLLECTOR_EVENT_COMPRESSION_ENABLED=True)
        self.versions = defaultdict(lambda: [b""])  # a name's contents, one for each rewrite
        self.generations = []
        self.events = []
        self.reported = {}  # name: the index of a version, and how much of it was sent
        self.reported_events = []
        self.reported_generations = []
        self.mtime = 10**18
        self.unseen_rotations = 0
        self.crashed_with_unsent = False
        self.lost_a_cache = False
        self.was_frozen = False

    def _wrote(self, name):
        # The test outruns the file system's clock, which real rotations do not.
        self.mtime += 10**9
        os.utime(self.ray.logs / name, ns=(self.mtime, self.mtime))

    @rule(name=names | st.just(ROTATING), text=data)
    def append(self, name, text):
        if name == ROTATING and not self.versions[name][-1]:
            text = b"<start of %d>" % len(self.generations) + text
        self.ray.write(name, text)
        self.versions[name][-1] += text
        self._wrote(name)

    @rule(name=names, keep=st.integers(0, 20), text=data | st.just(b""), recreate=st.booleans())
    def truncate(self, name, keep, text, recreate):
        path = self.ray.write(name, b"")
        self.versions[name].append(self.versions[name][-1][:keep] + text)
        if recreate:
            path.unlink()
        path.write_bytes(self.versions[name][-1])
        self._wrote(name)

    @rule(by_copy=st.booleans())
    def rotate(self, by_copy):
        if self.unseen_rotations < 2:
            self.append(ROTATING, b"<end>")
            self.generations.append(self.versions[ROTATING][-1])
            self.ray.rotate(ROTATING, by_copy=by_copy)
            self._wrote(f"{ROTATING}.1")
            self.versions[ROTATING].append(b"")
            self._wrote(ROTATING)
            self.unseen_rotations += 1

    @rule(job=st.sampled_from(["", "AQAAAA==", "AgAAAA=="]))
    def post(self, job):
        async def post():
            self.events.append(event(job=job))
            self.rig.post(self.events[-1:])

        self.runner.run(post())

    @rule(fault=st.sampled_from([None, None, None, "down", "lost", "frozen"]))
    def store_fault(self, fault):
        self.rig.store.fault = None if fault == "frozen" else fault
        self.rig.store.refusal = Immutable if fault == "frozen" else None
        self.was_frozen |= fault == "frozen"

    @rule(seconds=st.sampled_from([1, 5, 5, 61, 400]), name=st.none() | names)
    def step(self, seconds, name):
        if name:
            self.append(name, b"line\n")
        self.runner.run(self.rig.step(seconds))
        self.unseen_rotations = 0
        if self.rig.has_sent_all:
            self.reported = {n: (len(v) - 1, len(v[-1])) for n, v in self.versions.items()}
            self.reported_events = list(self.events)
            if not self.crashed_with_unsent:
                self.reported_generations = list(self.generations)
        self._check_the_reader()

    @rule(lose=st.sampled_from([None, None, "positions.jsonl", "journal"]), torn=st.booleans())
    def crash(self, lose, torn):
        # A crash lets go of the generations that only our descriptors held.
        self.crashed_with_unsent |= not self.rig.has_sent_all
        self.runner.run(self.rig.close())
        for path in list(self.rig.parts.spool.root.rglob("*")):
            if path.name == lose and not self.was_frozen:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
                self.lost_a_cache = True
            elif torn and path.suffix == ".jsonl" and path.exists():
                with path.open("ab") as file:
                    file.write(b'{"half a li')

        async def start():
            self.rig.start()

        self.runner.run(start())
        self._check_the_reader()

    def _check_the_reader(self):
        logs = self.rig.logs()
        for name, (index, length) in self.reported.items():
            seen, versions = logs[name], self.versions[name]
            is_newer = any(version.startswith(seen) for version in versions[index + 1 :])
            assert is_newer or (versions[index].startswith(seen) and len(seen) >= length)
        assert set(self.reported_generations) <= set(logs.values())
        stored = self.rig.events()
        assert all(each in stored for each in self.reported_events)
        assert all(each in self.events for each in stored)

    def teardown(self):
        try:
            self.rig.store.fault = None
            is_whole = self.runner.run(self.rig.finish())
            logs, manifest = self.rig.logs(), self.rig.manifest()
            rotated = [logs.pop(name) for name in sorted(logs) if ".rotated." in name]
            assert logs == {name: versions[-1] for name, versions in self.versions.items()}
            by_id = {stored["eventId"]: stored for stored in self.rig.events()}
            assert by_id == {sent["eventId"]: sent for sent in self.events}
            whole = [text for text in self.generations if text in rotated]
            assert whole[-2:] == self.generations[-2:]
            if whole != self.generations:
                assert "log_rotated_away" in [loss["kind"] for loss in manifest["losses"]]
                assert manifest["state"] == "incomplete"
            if not (self.crashed_with_unsent or self.lost_a_cache):
                assert rotated == self.generations
                assert is_whole, self.rig.losses
                assert manifest["state"] == "complete"
                assert self.was_frozen or not manifest["needs_journal"]
        finally:
            self.runner.run(self.rig.close())
            self.runner.close()
            self.patch.stop()
            shutil.rmtree(self.folder)


TestMirror = MirrorMachine.TestCase
TestMirror.settings = settings(stateful_step_count=40)
