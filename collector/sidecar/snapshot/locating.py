"""Which session a path means. A copy may have lost its name on the way."""

import re
from pathlib import Path

from collector.common import files
from collector.format import layout
from collector.rayio.session_folder import SessionFolder, SessionFolders
from collector.sidecar.snapshot import CannotSnapshot

_NAME = re.compile(rb"session_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d{6}_\d+")
_WITNESSES = ("raylet.out", "gcs_server.out", "dashboard_agent.log", "dashboard.log")


def locate(path: Path, role: str | None, name: str | None = None) -> SessionFolder:
    """From Ray's temporary folder (its latest session), a session folder, or a log folder."""
    try:
        path = path.resolve(strict=True)
        next(path.iterdir(), None)
    except (OSError, RuntimeError) as error:
        raise CannotSnapshot(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    sessions = SessionFolders(path)
    sessions.refresh()
    if sessions.current:
        path = sessions.current.path
    logs = path / "logs" if (path / "logs").is_dir() else path
    if not any((logs / each).exists() for each in (*_WITNESSES, "debug_state.txt")) and not (
        logs != path and layout.session_start(path.name)
    ):
        raise CannotSnapshot(
            f"{path} holds no Ray session; name Ray's temporary folder, a session folder "
            "or its logs folder"
        )
    folder = logs.parent if logs.name == "logs" else logs
    name = name or _name(folder, logs)
    if not layout.is_component(name):
        raise CannotSnapshot("--session takes letters, digits, '.', '_' and '-'")
    session = SessionFolder(name, folder, role)
    session.logs = logs
    session.refresh()
    return session


def _name(folder: Path, logs: Path) -> str:
    if _NAME.fullmatch(folder.name.encode(errors="replace")):
        return folder.name
    for witness in _WITNESSES:
        if found := _NAME.search(files.read_start(logs / witness, 2**20)):
            return found[0].decode()
    raise CannotSnapshot(f"nothing in {folder} names its session; give a name with --session")
