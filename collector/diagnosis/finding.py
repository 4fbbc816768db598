"""What a diagnosis consists of. These fields are the JSON of `collector why`."""

from datetime import datetime
from typing import Literal

import msgspec

Kind = Literal[
    "exception",
    "out_of_memory",
    "worker_crash",
    "node_lost",
    "unschedulable",
    "runtime_env",
    "entrypoint",
    "serve_start",
    "stopped",
    "stalled",
    "straggler",
    "idle",
    "data_missing",
    "unknown",
]


class Excerpt(msgspec.Struct, frozen=True):
    """Some lines of a stored log."""

    node: str
    file: str  # the path below the node's log folder
    offset: int  # the byte at which the first line starts
    lines: tuple[str, ...]


class Evidence(msgspec.Struct, frozen=True, kw_only=True):
    """One fact, and the things that it is about. Ids are whole, in hex."""

    text: str
    time: datetime | None = None
    node: str | None = None
    task: str | None = None
    attempt: int | None = None
    actor: str | None = None
    life: int | None = None  # of the actor, from 1
    log: Excerpt | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    kind: Kind
    job: str | None = None  # the submission id, or else the job id; None for the cluster
    job_id: str | None = None
    fatal: bool = False  # whether this is why the job did not succeed
    summary: str
    count: int = 1  # how many equal failures this stands for
    time: datetime | None = None
    evidence: tuple[Evidence, ...] = ()
    effects: tuple[str, ...] = ()  # what followed from it
    advice: str | None = None
