"""One attempt at a task. Its properties are the dashboard's columns."""

from typing import NamedTuple

import msgspec

from collector.history.index.schema import ErrorInfo, LogInfo
from collector.history.values import hex_id, is_nil

# An attempt is in the last of these that it reached, whatever the clocks of two nodes say.
_STATES = (
    "PENDING_ARGS_AVAIL",
    "PENDING_NODE_ASSIGNMENT",
    "PENDING_OBJ_STORE_MEM_AVAIL",
    "PENDING_ARGS_FETCH",
    "SUBMITTED_TO_WORKER",
    "PENDING_ACTOR_TASK_ARGS_FETCH",
    "PENDING_ACTOR_TASK_ORDERING_OR_CONCURRENCY",
    "GETTING_AND_PINNING_ARGS",
    "RUNNING",
    "RUNNING_IN_RAY_GET",
    "RUNNING_IN_RAY_WAIT",
    "FINISHED",
    "FAILED",
)
_RANKS = {state: rank for rank, state in enumerate(_STATES)}
# A task id is 8 bytes of its own, 12 of its actor's and 4 of its job's.
_OWN, _ACTOR, _JOB = slice(0, 8), slice(8, 20), slice(-4, None)


class Definition(msgspec.Struct, frozen=True, order=True, gc=False):
    """What a task was asked to be. Tasks that differ only by id share one of these."""

    # First, so that of two definitions the one that knows the custom name is the greater.
    custom_name: str = ""
    function: str = ""
    type: str = ""
    language: str = "PYTHON"
    job: bytes = b""
    actor: bytes = b""
    parent: bytes = b""
    placement_group: bytes = b""
    resources: tuple[tuple[str, float], ...] = ()
    runtime_env: str = ""
    call_site: str = ""
    label_selector: tuple[tuple[str, str], ...] = ()
    fallback_strategy: bytes = b""
    is_detached: bool = False


UNDEFINED = Definition()


class Component(NamedTuple):
    """The process that reported some spans."""

    type: str
    id: bytes
    ip: str
    node: bytes


class TimedSpan(NamedTuple):
    end: int
    start: int
    name: str
    extra: str


Profile = tuple[Component, bytes]
_FEW_PROFILES = 8
TASK_SPAN = "task::"  # and the task's name: the span of its whole run
_SPANS = msgspec.msgpack.Decoder(list[TimedSpan])


class Attempt(msgspec.Struct, gc=False):
    id: bytes
    attempt_number: int
    definition: Definition = UNDEFINED
    times: dict[str, int] = {}
    node: bytes = b""
    worker: bytes = b""
    pid: int = 0
    repr_name: str = ""
    span_name: str = ""
    reported_error: ErrorInfo | None = None
    log: LogInfo | None = None
    # Spans are most of a session, and few answers need them, so they stay packed.
    profiles: tuple[Profile, ...] | set[Profile] = ()
    # When the attempt ended, and with what error, if its owner did not report that.
    inferred_end: tuple[int, ErrorInfo | None] | None = None

    @property
    def task_id(self) -> str:
        return self.id.hex()

    @property
    def job(self) -> bytes:
        return self.id[_JOB] if is_nil(self.definition.job) else self.definition.job

    @property
    def job_id(self) -> str:
        return self.job.hex()

    @property
    def type(self) -> str:
        if self.definition.type:
            return self.definition.type
        if is_nil(self.id[_OWN]):
            return "DRIVER_TASK" if is_nil(self.id[_ACTOR]) else "ACTOR_CREATION_TASK"
        return "NORMAL_TASK" if is_nil(self.id[_ACTOR]) else "ACTOR_TASK"

    @property
    def func_or_class_name(self) -> str:
        return self.definition.function

    @property
    def name(self) -> str:
        # Export files have the custom name only in the span.
        function = self.definition.function
        name = self.definition.custom_name or self.span_name or function
        if self.repr_name and name == function and self.type == "ACTOR_TASK":
            return f"{self.repr_name}.{name.rpartition('.')[2]}"
        return name

    @property
    def actor_id(self) -> str | None:
        if self.type not in ("ACTOR_TASK", "ACTOR_CREATION_TASK"):
            return None
        return hex_id(self.definition.actor) or hex_id(self.id[_ACTOR.start :])

    @property
    def parent_task_id(self) -> str:
        return self.definition.parent.hex()

    @property
    def placement_group_id(self) -> str | None:
        return hex_id(self.definition.placement_group)

    @property
    def language(self) -> str:
        return self.definition.language

    @property
    def node_id(self) -> str | None:
        return hex_id(self.node)

    @property
    def worker_id(self) -> str | None:
        return hex_id(self.worker)

    @property
    def worker_pid(self) -> int | None:
        return self.pid or None

    @property
    def is_debugger_paused(self) -> None:
        """Nothing in a replay waits for a debugger."""

    @property
    def state(self) -> str:
        if self.inferred_end:
            return "FAILED" if self.inferred_end[1] else "FINISHED"
        if "FAILED" in self.times:
            return "FAILED"
        return "FINISHED" if "FINISHED" in self.times else max(self.times, key=_rank, default="NIL")

    @property
    def error(self) -> ErrorInfo | None:
        if self.inferred_end:
            return self.inferred_end[1]
        return self.reported_error if "FAILED" in self.times else None

    @property
    def error_type(self) -> str | None:
        return error.error_type if (error := self.error) else None

    @property
    def ended(self) -> int | None:
        if self.inferred_end:
            return self.inferred_end[0]
        return self.times.get("FAILED") or self.times.get("FINISHED")

    def transitions(self) -> list[tuple[str, int]]:
        end = self.inferred_end
        times = self.times | ({self.state: end[0]} if end else {})
        return [(state, times[state]) for state in sorted(times, key=_rank)]

    def worker_end(self) -> int | None:
        """When its run ended, by its worker's clock."""
        return next((span.end for span, _ in self.spans() if span.name.startswith(TASK_SPAN)), None)

    def add_profile(self, profile: Profile) -> None:
        # Most attempts have one, and a set is five times the size of a tuple. A driver has many.
        if isinstance(self.profiles, set):
            self.profiles.add(profile)
        elif profile not in self.profiles:
            grown = (*self.profiles, profile)
            self.profiles = grown if len(grown) <= _FEW_PROFILES else set(grown)

    def spans(self) -> list[tuple[TimedSpan, Component]]:
        """Each span once, in the order in which they ended."""
        found: dict[tuple[TimedSpan, str, bytes], Component] = {}
        for component, packed in sorted(self.profiles):
            for span in _SPANS.decode(packed):
                found[span, component.type, component.id] = component
        return [(key[0], found[key]) for key in sorted(found)]


def _rank(state: str) -> tuple[int, str]:
    return _RANKS.get(state, -1), state
