"""All that a session's events say. Their order and their repeats make no difference."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Generic, TypeVar

import msgspec

from collector.history.index import schema
from collector.history.index.attempt import UNDEFINED, Attempt
from collector.history.index.tasks import Tasks
from collector.history.values import json_object, parse_time

Defined = TypeVar("Defined", bound=schema.Message)
Step = TypeVar("Step", bound=schema.Transition)

# Settles the order of transitions that share a timestamp.
_FINAL_STATES = ("DEAD", "FINISHED", "SUCCEEDED", "FAILED", "STOPPED")
_EXIT_TYPES = (
    "SYSTEM_ERROR",
    "INTENDED_SYSTEM_EXIT",
    "USER_ERROR",
    "INTENDED_USER_EXIT",
    "NODE_OUT_OF_MEMORY",
)


class Life(Generic[Defined, Step]):
    """The definition and the transitions of one actor, node, job or worker."""

    __slots__ = ("_steps", "definition")

    def __init__(self) -> None:
        self.definition: Defined | None = None
        self._steps: dict[tuple[int, bool, bytes], Step] = {}

    def define(self, definition: Defined) -> None:
        self.definition = max(definition, self.definition or definition, key=_fullness)

    def advance(self, steps: Sequence[Step]) -> None:
        self._steps |= {
            (parse_time(step.timestamp), step.state in _FINAL_STATES, _canonical(step)): step
            for step in steps
        }

    @property
    def steps(self) -> list[tuple[int, Step]]:
        """Each transition with its time in nanoseconds, oldest first."""
        return [(key[0], self._steps[key]) for key in sorted(self._steps)]

    def first(self, state: str) -> tuple[int, Step] | None:
        return next((each for each in self.steps if each[1].state == state), None)


ActorLife = Life[schema.ActorDefinition, schema.ActorTransition]
NodeLife = Life[schema.NodeDefinition, schema.NodeTransition]
DriverLife = Life[schema.DriverDefinition, schema.Transition]
SubmissionLife = Life[schema.SubmissionDefinition, schema.SubmissionTransition]
WorkerLife = Life[schema.WorkerDefinition, schema.WorkerTransition]


class History:
    def __init__(self) -> None:
        self.tasks = Tasks()
        self.actors: dict[bytes, ActorLife] = defaultdict(Life)
        self.nodes: dict[bytes, NodeLife] = defaultdict(Life)
        # The deaths that a collector saw, which count only where Ray reported none.
        self.seen_dead: dict[bytes, NodeLife] = defaultdict(Life)
        self.drivers: dict[bytes, DriverLife] = defaultdict(Life)
        self.submissions: dict[str, SubmissionLife] = defaultdict(Life)
        self.workers: dict[bytes, WorkerLife] = defaultdict(Life)
        # These two are replaced by `settle` and never changed, so a thread may walk them.
        self.attempts: list[Attempt] = []
        self.jobs_with_tasks: set[bytes] = set()

    def __len__(self) -> int:
        return len(self.tasks) + len(self.actors) + len(self.workers)

    def add(self, event: schema.Event) -> None:
        """Raises `ValueError` for a bad timestamp. Types that replay doesn't know are ignored."""
        if lifecycle := event.task_lifecycle_event:
            self.tasks.advance(lifecycle)
        elif profile := event.task_profile_events:
            self.tasks.profile(profile, event.node_id)
        elif task := event.task_definition_event:
            self.tasks.define(task, "NORMAL_TASK")
        elif task := event.actor_task_definition_event:
            self.tasks.define(task, "ACTOR_TASK")
        elif actor := event.actor_definition_event:
            self.actors[actor.actor_id].define(actor)
        elif acted := event.actor_lifecycle_event:
            self.actors[acted.actor_id].advance(acted.state_transitions)
        elif worker := event.worker_definition_event:
            self.workers[worker.worker_id].define(worker)
        elif worked := event.worker_lifecycle_event:
            self.workers[worked.worker_id].advance(worked.state_transitions)
        elif node := event.node_definition_event:
            if node.start_timestamp:
                parse_time(node.start_timestamp)
            self.nodes[node.node_id].define(node)
        elif lived := event.node_lifecycle_event:
            table = self.seen_dead if event.source_type == "COLLECTOR" else self.nodes
            table[lived.node_id].advance(lived.state_transitions)
        elif driver := event.driver_job_definition_event:
            self.drivers[driver.job_id].define(driver)
        elif drove := event.driver_job_lifecycle_event:
            self.drivers[drove.job_id].advance(drove.state_transitions)
        elif submission := event.submission_job_definition_event:
            self.submissions[submission.submission_id].define(submission)
        elif ran := event.submission_job_lifecycle_event:
            self.submissions[ran.submission_id].advance(ran.state_transitions)

    def settle(self) -> None:
        """Draw the conclusions that need every event. Call it after adding some."""
        attempts = self.tasks.in_order()
        workers = {key: end for key, life in self.workers.items() if (end := _death(key, life))}
        jobs = {key: end for key, life in self.drivers.items() if (end := _exit(key, life))}
        for attempt in attempts:
            attempt.inferred_end = None
            if attempt.ended is None and attempt.definition is UNDEFINED:
                attempt.inferred_end = _as_its_worker_saw_it(attempt)
            # Ray's GCS fails such attempts itself, and sends no event about it.
            if attempt.ended is None:
                job = None if self._outlives_its_job(attempt) else jobs.get(attempt.job)
                attempt.inferred_end = workers.get(attempt.worker) or job
        self.attempts = attempts
        self.jobs_with_tasks = {attempt.job for attempt in attempts}

    def _outlives_its_job(self, attempt: Attempt) -> bool:
        actor = self.actors.get(bytes.fromhex(attempt.actor_id or ""))
        return attempt.definition.is_detached or bool(
            actor and actor.definition and actor.definition.is_detached
        )


def _as_its_worker_saw_it(attempt: Attempt) -> tuple[int, schema.ErrorInfo | None] | None:
    """Only a task's owner reports its end, and a driver started without Ray's flags sends none."""
    end = attempt.worker_end()
    if end is None:
        return None
    extras = (
        json_object(span.extra) for span, _ in attempt.spans() if span.name.startswith("task:")
    )
    trace = next((str(extra["traceback"]) for extra in extras if "traceback" in extra), None)
    return end, schema.ErrorInfo(trace, "TASK_EXECUTION_EXCEPTION") if trace else None


def _death(worker: bytes, life: WorkerLife) -> tuple[int, schema.ErrorInfo] | None:
    if not (dead := life.first("DEAD")):
        return None
    ns, step = dead
    cause = step.death_info
    number = _EXIT_TYPES.index(cause.exit_type) if cause.exit_type in _EXIT_TYPES else None
    return step.end_time_ms * 10**6 or ns, schema.ErrorInfo(
        f"Worker running the task ({worker.hex()}) died with exit_type: "
        f"{cause.exit_type if number is None else number} with error_message: {cause.exit_detail}"
    )


def _exit(job: bytes, life: DriverLife) -> tuple[int, schema.ErrorInfo] | None:
    if not (finished := life.first("FINISHED")):
        return None
    return finished[0], schema.ErrorInfo(
        f"Job finishes ({job.hex()}) as driver exits. Marking all non-terminal tasks as failed."
    )


def _canonical(message: schema.Message) -> bytes:
    return msgspec.json.encode(message, order="deterministic")


def _fullness(message: schema.Message) -> tuple[int, bytes]:
    text = _canonical(message)
    return len(text), text
