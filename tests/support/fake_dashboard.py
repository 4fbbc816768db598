"""The recorded dashboard on loopback, with answers that a test can change."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.events import RECORDINGS

HANG = object()


class FakeDashboard:
    """`answers` maps a URI to bytes, JSON, (status, bytes[, headers]), HANG or a function."""

    def __init__(self):
        folder = RECORDINGS / "push/dashboard"
        index = json.loads((folder / "index.json").read_text())
        self.answers = {uri: (folder / name).read_bytes() for uri, name in index.items()}
        del self.answers["/api/v0/platform_events"]  # The recorded answer was a 404.
        self.requests = []
        self.token = None
        self._closed = threading.Event()
        dashboard = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                dashboard.requests.append(self.path)
                status, body, headers = dashboard._answer(self.path, self.headers)
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.request_queue_size = 64
        self._server.handle_error = lambda *_: None
        self._server.server_bind()
        self._server.server_activate()
        self.port = self._server.server_port
        self.address = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, uri, headers):
        # As Ray 2.61 does, it refuses a token while auth is off.
        given = headers.get("x-ray-authorization")
        if given != (self.token and f"Bearer {self.token}"):
            return (403 if given and self.token else 401), b"Unauthorized", {}
        answer = self.answers.get(uri, (404, b"Not Found"))
        answer = answer() if callable(answer) else answer
        if answer is HANG:
            self._closed.wait()
            return 500, b"", {}
        if isinstance(answer, tuple):
            return (*answer, {})[:3]
        return 200, answer if isinstance(answer, bytes) else json.dumps(answer).encode(), {}
