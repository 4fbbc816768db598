"""A stand-in for a Ray head: its session folder, raylet socket and recorded dashboard."""

import contextlib
import json
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.events import RECORDING

SESSION = "session_2026-12-25_05-53-07_908325_12232"
NODE_ID = "6d98440d4af54656674e54d98478a416724733dbc5fa355a252ae9fe"

_INDEX = json.loads((RECORDING / "dashboard" / "index.json").read_text())
_ANSWERS = {uri: RECORDING / "dashboard" / name for uri, name in _INDEX.items()}
del _ANSWERS["/api/v0/platform_events"]  # The recorded answer is the text of a 404.
_ANSWERS["/metrics"] = RECORDING / "metrics.prom"


class _Dashboard(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if path := _ANSWERS.get(self.path):
            status, body = 200, path.read_bytes()
        elif self.path.startswith("/api/data/datasets/"):
            status, body = 200, b'{"datasets": []}'
        else:
            status, body = 404, b""
        with contextlib.suppress(ConnectionError):  # the kill soak ends clients in mid-request
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class Node:
    def __init__(self, root: Path) -> None:
        self.root = root
        session = root / SESSION
        self.logs = session / "logs"
        self.logs.mkdir(parents=True)
        (session / "sockets").mkdir()
        dashboard = ThreadingHTTPServer(("127.0.0.1", 0), _Dashboard)
        raylet = socketserver.UnixStreamServer(
            str(session / "sockets" / "raylet"), socketserver.BaseRequestHandler
        )
        self.dashboard = f"http://127.0.0.1:{dashboard.server_port}"
        self._servers: list[socketserver.BaseServer] = [dashboard, raylet]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        (self.logs / "debug_state.txt").write_text(f"NodeManager:\nNode ID: {NODE_ID}\n")
        (session / f"metrics_export_port_{NODE_ID}").write_text(str(dashboard.server_port))
        (session / f"gcs_server_port_{NODE_ID}").write_text("6379")
        (root / "session_latest").symlink_to(session)

    def stop(self) -> None:
        """Ray exits. Its files stay."""
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()


@contextlib.contextmanager
def stand_in() -> Iterator[Node]:
    with tempfile.TemporaryDirectory(prefix="bench") as root:
        node = Node(Path(root))
        try:
            yield node
        finally:
            node.stop()
