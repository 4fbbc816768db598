"""The rows of the table. Each runs once on a rig, and returns its figures."""

from collections.abc import Callable

from benchmarks.rig import Figures, Rig
from benchmarks.rows import idle, ingest, lifetime, replay

ROWS: dict[str, Callable[[Rig], Figures]] = {
    "ingest": ingest.large_batches,
    "ingest-small": ingest.small_batches,
    "sustained": ingest.sustained,
    "sustained-gzip": ingest.sustained_gzip,
    "shutdown": lifetime.shutdown,
    "shutdown-quiet": lifetime.quiet_shutdown,
    "big-log": lifetime.big_log,
    "idle": idle.still_logs,
    "idle-ray": idle.beside_ray,
    "start": lifetime.start,
    "replay": replay.first_task_list,
}
