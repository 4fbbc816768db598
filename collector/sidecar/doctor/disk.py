"""The shared volume, the spool, and what the session folder says."""

import contextlib
import os
import shutil
import tempfile

from collector.common.text import byte_size
from collector.rayio.session_folder import SessionFolder
from collector.settings import Settings
from collector.sidecar.doctor import memory
from collector.sidecar.doctor.finding import NO_SESSION, Finding
from collector.sidecar.sources.logs.walk import walk

_SAME_USER = "give the collector Ray's runAsUser"
_OWN_MEMORY = 150 * 2**20  # what the daemon itself may need


def volume(settings: Settings, session: SessionFolder | None) -> Finding:
    root = settings.ray_tmp_root
    mount = "mount Ray's /tmp/ray volume in this container, at RAY_TMP_ROOT"
    try:
        os.listdir(root)
    except PermissionError:
        return Finding("FAIL", f"uid {os.geteuid()} may not read {root}; {_SAME_USER}")
    except OSError as error:
        return Finding("FAIL", f"{root}: {error.strerror}; {mount}")
    if session is None:
        return Finding("FAIL", f"{root} holds no session; if Ray runs, {mount}")
    closed: list[str] = []
    paths = [path for path, _ in walk(str(session.logs), lambda path, _: closed.append(path))]
    for path in paths:
        if not os.access(session.logs / path, os.R_OK) and (session.logs / path).exists():
            closed.append(path)
    if closed:
        others = f" and {len(closed) - 1} more" if len(closed) > 1 else ""
        what = f"{session.logs / closed[0]}{others}"
        return Finding("FAIL", f"uid {os.geteuid()} may not read {what}; {_SAME_USER}")
    return Finding("ok", f"{root} is shared, and uid {os.geteuid()} can read {len(paths)} logs")


def spool(settings: Settings) -> Finding:
    folder = settings.data_dir
    # The daemon makes what is missing, so the nearest folder that exists decides.
    paths = (folder / "spool", folder, *folder.absolute().parents)
    nearest = next(path for path in paths if os.path.exists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(bytes(4096))
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        return Finding(
            "FAIL",
            f"uid {os.geteuid()} cannot write to {nearest}: {error.strerror}; "
            "set RAY_COLLECTOR_EVENT_DATA_DIR to a writable volume",
        )
    cap = settings.event_max_disk_mb * 2**20
    if memory.backs(nearest) and cap > (room := min(free, memory.limit() - _OWN_MEMORY)):
        return Finding(
            "warn",
            f"{folder} is in memory, with room for {byte_size(max(room, 0))}, so in an outage the "
            "spool could fill it or get the collector killed; put RAY_COLLECTOR_EVENT_DATA_DIR on "
            "a disk, or lower RAY_COLLECTOR_EVENT_MAX_DISK_MB",
        )
    if free < cap:
        return Finding(
            "warn",
            f"{folder} has {byte_size(free)} free, less than RAY_COLLECTOR_EVENT_MAX_DISK_MB; "
            "in an outage it would fill up",
        )
    return Finding("ok", f"{folder} is writable, with {byte_size(free)} free")


def identity(settings: Settings, session: SessionFolder | None) -> Finding:
    if session is None:
        return NO_SESSION
    if session.node is None:
        return Finding(
            "FAIL", f"{session.path} names no node; check that Ray started, and RAY_TMP_ROOT"
        )
    if session.is_shared:
        role = "head" if session.is_head else "worker"
        return Finding(
            "warn",
            f"{session.name}, {role} node {session.node}; a head and a worker share this folder, "
            "so the logs of both are stored as this node's; give each its own --temp-dir",
        )
    as_found = SessionFolder(session.name, session.path, None)
    as_found.refresh()
    role = "head" if as_found.is_head else "worker"
    text = f"{session.name}, {role} node {session.node}"
    if settings.role not in (None, role):
        return Finding("FAIL", f"{text}; set RAY_ROLE to {role.title()}, or unset it")
    with contextlib.suppress(OSError):
        session.check_raylet()
    if session.raylet == "gone":
        return Finding("warn", f"{text}; its raylet is gone")
    return Finding("ok", text)
