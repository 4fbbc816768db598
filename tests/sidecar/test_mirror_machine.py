"""Any order of writes, faults and crashes ends with the store equal to what was written."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from tests.support.events import event
from tests.support.rig import Rig
from tests.support.session import FakeSession

ROTATING = "raylet.out"
names = st.sampled_from(["worker-1.out", "serve/proxy.log"])
data = st.binary(min_size=1, max_size=30)


class MirrorMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.runner = asyncio.Runner()
        self.ray = FakeSession(self.folder / "ray")
        self.rig = self.runner.run(self._start())
        self.files = {}
        self.generations = []
        self.events = []
        self.mtime = 10**18
        self.unseen_rotations = 0
        self.may_lose = False

    async def _start(self):
        return Rig(self.folder)

    def _wrote(self, name, content):
        # The test outruns the file system's clock, which real rotations do not.
        self.mtime += 10**9
        os.utime(self.ray.logs / name, ns=(self.mtime, self.mtime))
        self.files[name] = content

    @rule(name=names | st.just(ROTATING), text=data)
    def append(self, name, text):
        self.ray.write(name, text)
        self._wrote(name, self.files.get(name, b"") + text)

    @rule(name=names, keep=st.integers(0, 20), text=data | st.just(b""), recreate=st.booleans())
    def truncate(self, name, keep, text, recreate):
        path = self.ray.write(name, b"")
        content = self.files.get(name, b"")[:keep] + text
        if recreate:
            path.unlink()
        path.write_bytes(content)
        self._wrote(name, content)

    @rule()
    def rotate(self):
        if self.unseen_rotations < 2:
            self.append(ROTATING, b"<end of %d>" % len(self.generations))
            self.generations.append(self.files[ROTATING])
            self.ray.rotate(ROTATING)
            self._wrote(ROTATING, b"")
            self.unseen_rotations += 1

    @rule(job=st.sampled_from(["", "AQAAAA==", "AgAAAA=="]))
    def post(self, job):
        async def post():
            self.events.append(event(job=job))
            self.rig.post(self.events[-1:])

        self.runner.run(post())

    @rule(fault=st.sampled_from([None, None, "down", "lost"]))
    def store_fault(self, fault):
        self.rig.store.fault = fault

    @rule(seconds=st.sampled_from([1, 11, 61]))
    def step(self, seconds):
        self.runner.run(self.rig.step(seconds))
        self.unseen_rotations = 0

    @rule(lose_positions=st.booleans(), torn=st.booleans())
    def crash(self, lose_positions, torn):
        spool = self.rig.parts.spool.root
        # A crash lets go of the generations that only our descriptors held.
        self.may_lose |= any(".rotated." in item.key for item in self.rig.parts.mirror.behind)
        for path in spool.rglob("*.jsonl"):
            if lose_positions and path.name == "positions.jsonl":
                path.unlink()
            elif torn:
                with path.open("ab") as file:
                    file.write(b'{"half a li')
        self.runner.run(self.rig.crash())

    def teardown(self):
        try:
            self.rig.store.fault = None
            is_whole = self.runner.run(self.rig.finish())
            logs = self.rig.logs()
            rotated = [logs.pop(name) for name in sorted(logs) if ".rotated." in name]
            assert logs == self.files
            by_id = {stored["eventId"]: stored for stored in self.rig.events()}
            assert by_id == {sent["eventId"]: sent for sent in self.events}
            if self.may_lose:
                assert rotated == [text for text in self.generations if text in rotated]
                assert rotated[-2:] == self.generations[-2:]
            else:
                assert rotated == self.generations
                assert is_whole, self.rig.losses
        finally:
            self.runner.run(self.rig.close())
            self.runner.close()
            shutil.rmtree(self.folder)


TestMirror = MirrorMachine.TestCase
TestMirror.settings = settings(stateful_step_count=40)
