"""Worker processes. Ray pushes their events from 2.61 on."""

from collector.history.index.history import History
from collector.history.index.schema import WorkerDefinition, WorkerTransition
from collector.history.tables import row_table
from collector.history.values import Json

WORKERS = row_table("worker_id is_alive worker_type exit_type node_id ip pid", numbers=("pid",))

_UNSEEN = 0, WorkerTransition(timestamp="")


def list_workers(history: History, addresses: dict[str, str]) -> list[Json]:
    rows = []
    for worker, life in sorted(history.workers.items()):
        defined = life.definition or WorkerDefinition(worker)
        _, start = life.first("ALIVE") or _UNSEEN
        dead = life.first("DEAD")
        rows.append(
            {
                "worker_id": worker.hex(),
                "is_alive": dead is None,
                "worker_type": defined.worker_type,
                "exit_type": dead[1].death_info.exit_type if dead else None,
                "node_id": defined.node_id.hex(),
                "ip": addresses.get(defined.node_id.hex(), ""),
                "pid": defined.pid,
                "exit_detail": dead[1].death_info.exit_detail if dead else None,
                "worker_launch_time_ms": start.worker_launch_time_ms,
                "worker_launched_time_ms": start.worker_launched_time_ms,
                "start_time_ms": start.start_time_ms,
                "end_time_ms": dead[1].end_time_ms if dead else 0,
                "debugger_port": None,
                "num_paused_threads": None,
            }
        )
    return rows
