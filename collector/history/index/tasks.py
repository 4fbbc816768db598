"""Folds task events into attempts.

Every merge is a union or a maximum, so neither order nor repeats change the result.
"""

from collections import defaultdict
from collections.abc import Hashable
from operator import attrgetter
from sys import intern
from typing import Any, TypeVar

import msgspec

from collector.history.index import schema
from collector.history.index.attempt import TASK_SPAN, UNDEFINED, Attempt, Component, Definition
from collector.history.values import parse_time

Shared = TypeVar("Shared", bound=Hashable)


class Tasks:
    def __init__(self) -> None:
        # By attempt number, and then by task id.
        self._attempts: defaultdict[int, dict[bytes, Attempt]] = defaultdict(dict)
        self._shared: dict[Any, Any] = {}

    def __len__(self) -> int:
        return sum(map(len, self._attempts.values()))

    def find(self, task_id: bytes, number: int) -> Attempt | None:
        return self._attempts.get(number, {}).get(task_id)

    def in_order(self) -> list[Attempt]:
        """By task id, latest attempt first."""
        numbers = sorted(self._attempts, reverse=True)
        attempts = [each for number in numbers for each in self._attempts[number].values()]
        attempts.sort(key=attrgetter("id"))
        return [each for each in attempts if each.definition is not UNDEFINED or _is_real(each)]

    def define(self, event: schema.TaskDefinition, default_type: str) -> None:
        function = _function_name(event.task_func or event.actor_func)
        name = event.task_name or event.actor_task_name
        fallback = event.fallback_strategy
        definition = Definition(
            custom_name="" if name == function else name,
            function=function,
            type=event.task_type or default_type,
            language=event.language,
            job=event.job_id,
            actor=event.actor_id,
            parent=event.parent_task_id,
            placement_group=event.placement_group_id,
            resources=tuple(sorted(event.required_resources.items())),
            runtime_env=self._share(event.serialized_runtime_env),
            call_site=event.call_site,
            label_selector=tuple(sorted(event.label_selector.items())),
            fallback_strategy=msgspec.json.encode(fallback, order="sorted") if fallback else b"",
            is_detached=event.is_detached_actor,
        )
        attempt = self._attempt(event.task_id, event.task_attempt)
        if attempt.definition is UNDEFINED or definition > attempt.definition:
            attempt.definition = self._share(definition)

    def advance(self, event: schema.TaskLifecycle) -> None:
        reached = [(each.state, parse_time(each.timestamp)) for each in event.state_transitions]
        attempt = self._attempt(event.task_id, event.task_attempt)
        for state, ns in reached:
            if state and ns > attempt.times.get(state, -1):
                attempt.times[intern(state)] = ns
        if event.node_id > attempt.node and event.node_id.strip(b"\xff"):
            attempt.node = self._share(event.node_id)
        if event.worker_id > attempt.worker and event.worker_id.strip(b"\xff"):
            attempt.worker = self._share(event.worker_id)
        if event.worker_pid > attempt.pid:
            attempt.pid = event.worker_pid
        if event.actor_repr_name > attempt.repr_name:
            attempt.repr_name = self._share(event.actor_repr_name)
        if error := event.ray_error_info:
            attempt.reported_error = self._share(max(error, attempt.reported_error or error))
        if log := event.task_log_info:
            # The start and the end of a task's output come in different events.
            if attempt.log:
                log = schema.LogInfo(*map(max, _fields(log), _fields(attempt.log)))
            attempt.log = msgspec.structs.replace(
                log,
                stdout_file=self._share(log.stdout_file),
                stderr_file=self._share(log.stderr_file),
            )

    def profile(self, event: schema.TaskProfile, emitter: bytes) -> None:
        profile = event.profile_events
        attempt = self._attempt(event.task_id, event.attempt_number)
        spans = []
        for span in profile.events:
            spans.append((span.end_time, span.start_time, span.event_name, span.extra_data))
            if span.event_name.startswith(TASK_SPAN):
                name = span.event_name.removeprefix(TASK_SPAN)
                attempt.span_name = self._share(max(name, attempt.span_name))
        component = Component(
            profile.component_type, profile.component_id, profile.node_ip_address, emitter
        )
        attempt.add_profile((self._share(component), msgspec.msgpack.encode(spans)))

    def _attempt(self, task_id: bytes, number: int) -> Attempt:
        attempt = self._attempts[number].get(task_id)
        if attempt is None:
            attempt = self._attempts[number][task_id] = Attempt(task_id, number)
        return attempt

    def _share(self, value: Shared) -> Shared:
        """One copy of each value that many attempts have in common."""
        shared: Shared = self._shared.setdefault(value, value)
        return shared


_fields = msgspec.structs.astuple


def _is_real(attempt: Attempt) -> bool:
    """Whether an attempt without a definition has lost it, and is not one that Ray never lists.

    Threads that are no tasks have spans only. A restarted actor's `__init__` never gets an end.
    """
    return bool(attempt.times) and attempt.type != "ACTOR_CREATION_TASK"


def _function_name(descriptor: schema.FunctionDescriptor | None) -> str:
    if descriptor is None:
        return ""
    if python := descriptor.python_function_descriptor:
        owner, name = python.class_name.rpartition(".")[2], python.function_name.rpartition(".")[2]
    elif other := descriptor.java_function_descriptor or descriptor.cpp_function_descriptor:
        owner, name = other.class_name, other.function_name
    else:
        return ""
    return f"{owner}.{name}" if owner else name
