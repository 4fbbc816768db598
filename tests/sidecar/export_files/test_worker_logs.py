import pytest

from tests.sidecar.export_files.samples import (
    NODE,
    append,
    b64,
    drain,
    export_folder,
    payload,
    record,
    tailer,
    task,
)
from tests.support.sources import core

WORKER = "ab" * 28
PROFILE = {"component_type": "worker", "component_id": b64(WORKER)}
OUTPUT = b":job_id:02000000\n:task_name:a\nfirst\nstray\n:task_name:b\n" + b"second\n" * 1000


def ended(number, end, **more):
    return task(number, state_updates={"task_log_info": {"stdout_end": end}}, **more)


async def stored(tmp_path, log_name, **files):
    folder = export_folder(tmp_path / "ray")
    log = folder.parent / log_name
    log.parent.mkdir(exist_ok=True)
    log.write_bytes(OUTPUT)
    for name, lines in files.items():
        append(folder / f"event_EXPORT_{name}.log", lines)
    async with core(tmp_path / "ray", tmp_path / "store") as c:
        await drain(tailer(c))
        return [payload(event) for event in await c.events()]


@pytest.mark.parametrize("more", [{}, {"profile_events": PROFILE}])
@pytest.mark.parametrize("place", ["worker-{}-02000000-7.out", "old/worker-{}-ffffffff-7.out"])
async def test_a_short_task_gets_back_its_file_and_start(tmp_path, place, more):
    lines = ended(1, OUTPUT.index(b"stray"), **more) + ended(2, len(OUTPUT), **more)
    payloads = await stored(tmp_path, place.format(WORKER), TASK_7=lines)
    logs = [p["taskLogInfo"] for p in payloads if "taskLogInfo" in p]
    cuts = [OUTPUT[int(log["stdoutStart"]) : int(log["stdoutEnd"])] for log in logs]
    assert cuts == [b"first\n", b"second\n" * 1000]
    assert logs[0]["stdoutFile"].endswith(f"/logs/{place.format(WORKER).removeprefix('old/')}")


async def test_the_start_that_ray_wrote_down_is_left_alone(tmp_path):
    begun = {"task_log_info": {"stdout_file": "/x.out", "stdout_start": 5}}
    lines = task(1, "begun", state_updates=begun) + ended(1, len(OUTPUT))
    _, end = await stored(tmp_path, f"worker-{WORKER}-02000000-7.out", TASK_7=lines)
    assert (end["taskLogInfo"]["stdoutFile"], end["taskLogInfo"]["stdoutStart"]) == ("", "0")


async def test_only_an_actor_on_this_node_gets_a_worker_from_its_logs(tmp_path):
    lines = b"".join(
        record("ACTOR", node, actor_id=b64(node[:32]), state="ALIVE", node_id=b64(node), pid=7)
        for node in (NODE, "cd" * 28)
    )
    payloads = await stored(tmp_path, f"worker-{WORKER}-02000000-7.out", ACTOR=lines)
    workers = [p["stateTransitions"][0]["workerId"] for p in payloads if "stateTransitions" in p]
    assert workers == [b64(WORKER), ""]
