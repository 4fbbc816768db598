"""A session folder like Ray's, for tests that must cause what Ray cannot be made to do."""

import socket

SESSION = "session_2026-12-25_05-53-07_908325_12232"
NEXT_SESSION = "session_2026-12-25_07-00-00_000001_1"
NODE = "6d98440d4af54656674e54d98478a416724733dbc5fa355a252ae9fe"
OTHER_NODE = "b2" * 28


def prefix(session=SESSION):
    """Spelt out, so that a change to the layout fails the tests."""
    return f"cluster-history/raycluster/default/local/{session}/"


def marker(session=SESSION):
    return f"cluster-metadata/raycluster/default_local/{session}"


class FakeSession:
    def __init__(self, root, name=SESSION, node=NODE, *, head=True, latest=True):
        self.name = name
        self.path = root / name
        self.logs = self.path / "logs"
        self.logs.mkdir(parents=True, exist_ok=True)
        self._raylet = None
        if node:
            (self.path / f"metrics_export_port_{node}").write_text("")
        if head and node:
            (self.path / f"gcs_server_port_{node}").write_text("6379")
        if latest:
            link = root / "session_latest"
            link.unlink(missing_ok=True)
            # As in a pod that mounts the volume elsewhere, the link dangles.
            link.symlink_to(f"/elsewhere/{name}")

    def write(self, name, data):
        path = self.logs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
        return path

    def rotate(self, name, backups=2, *, by_copy=False):
        """As Ray does it, or by copy and truncate as logrotate can."""
        for number in range(backups, 1, -1):
            if (older := self.logs / f"{name}.{number - 1}").exists():
                older.rename(self.logs / f"{name}.{number}")
        live, backup = self.write(name, b""), self.logs / f"{name}.1"
        if by_copy:
            backup.write_bytes(live.read_bytes())
        else:
            live.rename(backup)
        live.write_bytes(b"")

    def start_raylet(self):
        (self.path / "sockets").mkdir(exist_ok=True)
        self._raylet = socket.socket(socket.AF_UNIX)
        self._raylet.bind(str(self.path / "sockets/raylet"))
        self._raylet.listen()

    def stop_raylet(self):
        self._raylet.close()
