"""Keeps Ray's own shutdown out of the stored Serve answer.

A head that gets SIGTERM drains for up to 30 s, and its dashboard goes on answering. Serve takes its
replicas away, and a deployment that ran at 1/1 shows as `HEALTHY` at 0/1. The replica is
`PENDING_MIGRATION`, `STOPPING` or gone, and nothing in the answer says that the head drains. So the
sign used here is that running replicas have gone with no change of status or plan to explain it.
"""

import msgspec
from msgspec import Raw, Struct

from collector.common import clock

# Replicas also migrate when a worker drains, and a native sidecar gets its own signal only after
# Ray has gone. So such a state is stored once it has lasted longer than a shutdown does.
HOLD_SECONDS = 120
# Draining leaves a status as it was, or at most sends it to one of these.
_IN_PROGRESS = ("DEPLOYING", "UPDATING")


class _Replica(Struct):
    state: str = ""


class _Deployment(Struct):
    status: str = ""
    target_num_replicas: int = 0
    replicas: list[_Replica] = []

    @property
    def running(self) -> int:
        return sum(replica.state == "RUNNING" for replica in self.replicas)


class _Application(Struct):
    status: str = ""
    last_deployed_time_s: float = 0
    deployments: dict[str, _Deployment] = {}


class _Proxy(Struct):
    status: str | None = None


class _Serve(Struct):
    proxies: dict[str, _Proxy] | None = None
    applications: dict[str, Raw] | None = None


class ServeTeardown:
    def __init__(self) -> None:
        self._since: dict[str, float] = {}  # by application: when it was first seen draining

    def without(self, new: bytes, old: bytes | None, *, is_ending: bool) -> bytes:
        """The new answer, with the stored one's state for each application that only drains.

        Raises `ValueError` if the new answer is not Serve's.
        """
        answer = msgspec.json.decode(new, type=_Serve)
        if old is None:
            return new
        if is_ending and not answer.applications:
            return old  # The controller dies before the dashboard, so "none" may be false.
        try:
            before = msgspec.json.decode(old, type=_Serve).applications or {}
        except ValueError:
            return new
        applications, now = answer.applications or {}, clock.now()
        self._since = {
            name: self._since.get(name, now)
            for name, application in applications.items()
            if name in before and _only_drains(before[name], application)
        }
        held = [name for name, at in self._since.items() if is_ending or now - at < HOLD_SECONDS]
        statuses = {proxy.status for proxy in (answer.proxies or {}).values()}
        if not (held or (is_ending and "DRAINING" in statuses)):
            return new
        applications |= {name: before[name] for name in held}
        if applications == before:
            return old
        fields = msgspec.json.decode(old, type=dict[str, Raw])
        return msgspec.json.encode({**fields, "applications": applications})


def _only_drains(old_text: Raw, new_text: Raw) -> bool:
    try:
        old, new = (msgspec.json.decode(text, type=_Application) for text in (old_text, new_text))
    except ValueError:
        return False  # A later Ray may answer in another shape, which is then stored as it is.
    if (
        old.deployments.keys() != new.deployments.keys()
        or old.last_deployed_time_s != new.last_deployed_time_s
        or new.status not in (old.status, *_IN_PROGRESS)
    ):
        return False
    pairs = [(old.deployments[name], each) for name, each in new.deployments.items()]
    return any(after.running < before.running for before, after in pairs) and all(
        after.status in (before.status, *_IN_PROGRESS)
        and after.target_num_replicas == before.target_num_replicas
        for before, after in pairs
    )
