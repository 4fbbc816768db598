"""An HTTP proxy on loopback that counts requests and causes faults.

    with FaultProxy(server.port) as proxy:
        env = server.env("bucket", port=proxy.port)
        proxy.mode = "down"

It runs in threads, so that both plain and asyncio tests can use it. Set at any time:

    mode        "pass"; "down" (resets connections); "slowdown" (503 SlowDown);
                "hang" (reads no body and never answers, until the mode changes)
    latency     seconds added to each request
    bandwidth   bytes a second for all connections together, in each direction; None for no limit
    refuse()    fails chosen S3 operations
    intercept   a function of a `Request` that returns a fault, or None to leave it alone

A fault is a `Reply`, a mode, or "lose": the server acts, and its answer is lost.
It counts `requests` (each a `Request`), `operations`, `bytes_sent` (bodies of requests) and
`bytes_received` (bodies of answers).
"""

import collections
import contextlib
import http.client
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def s3_error(status, code, extra="", headers=None):
    body = f"<Error><Code>{code}</Code><Message>from the proxy</Message>{extra}</Error>"
    return Reply(status, body.encode(), {"Content-Type": "application/xml", **(headers or {})})


class Request:
    def __init__(self, method, target, headers):
        parts = urlsplit(target)
        self.method = method
        # What is forwarded, less any host. `intercept` may change it.
        self.target = parts._replace(scheme="", netloc="").geturl()
        self.headers = headers
        self.path = unquote(parts.path)
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self.size = int(headers.get("Content-Length", 0))
        self.time = time.monotonic()

    @property
    def operation(self):
        """S3's name for a path-style request."""
        if "uploadId" in self.query:
            if self.method == "PUT":
                return "UploadPartCopy" if "x-amz-copy-source" in self.headers else "UploadPart"
            names = {"POST": "CompleteMultipartUpload", "DELETE": "AbortMultipartUpload"}
            return names.get(self.method, "ListParts")
        if "uploads" in self.query:
            return "CreateMultipartUpload" if self.method == "POST" else "ListMultipartUploads"
        if "/" in self.path.strip("/"):
            return f"{self.method.title()}Object"
        names = {"PUT": "CreateBucket", "GET": "ListObjectsV2"}
        return names.get(self.method, f"{self.method.title()}Bucket")


class FaultProxy:
    def __init__(self, upstream_port, port=0, serial=False):
        """`serial` forwards one request at a time, for a server that drops the rest."""
        self.upstream_port = upstream_port
        self._turn = threading.Lock() if serial else contextlib.nullcontext()
        self._lock = threading.Lock()
        self._free_at = collections.defaultdict(float)
        self.heal()
        self.reset_counts()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.proxy = self
        self.port = self._server.server_address[1]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.mode = "down"
        self._server.shutdown()
        self._server.server_close()

    def heal(self):
        self.mode, self.latency, self.bandwidth, self.intercept = "pass", 0.0, None, None
        self._refused = {}

    def reset_counts(self):
        self.requests, self.bytes_sent, self.bytes_received = [], 0, 0

    @property
    def operations(self):
        return collections.Counter(request.operation for request in list(self.requests))

    def refuse(self, *operations, status=403, code="AccessDenied", times=None, fault=None):
        """Fail these operations, each `times` times or until `heal`."""
        for operation in operations:
            self._refused[operation] = [fault or s3_error(status, code), times]

    def _fault_for(self, request):
        with self._lock:
            self.requests.append(request)
            if self.mode != "pass":
                return self.mode
            if (rule := self._refused.get(request.operation)) and rule[1] != 0:
                rule[1] = rule[1] and rule[1] - 1
                return rule[0]
        return self.intercept(request) if self.intercept else None

    def _carry(self, read, counter, size=None):
        """Yields what `read` gives, counted and paced."""
        while size != 0:
            most = 16 * 1024 if self.bandwidth else 256 * 1024
            if not (chunk := read(min(most, size or most))):
                if size:
                    raise ConnectionResetError
                return
            size = size and size - len(chunk)
            with self._lock:
                setattr(self, counter, getattr(self, counter) + len(chunk))
                now, rate = time.monotonic(), self.bandwidth
                done = max(now, self._free_at[counter]) + len(chunk) / rate if rate else now
                self._free_at[counter] = done
            if rate:
                time.sleep(done - now)
            yield chunk


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        # A large buffer would hide a hang or a slow link from the sender.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.proxy = self.server.proxy
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.proxy.upstream_port)
        with contextlib.closing(self.upstream):
            try:
                super().handle()
            except (OSError, http.client.HTTPException):
                linger = struct.pack("ii", 1, 0)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    def serve(self):
        proxy = self.proxy
        request = Request(self.command, self.path, self.headers)
        fault = proxy._fault_for(request)
        time.sleep(proxy.latency)
        if fault == "hang":
            before = proxy.mode, proxy.intercept, dict(proxy._refused)
            while before == (proxy.mode, proxy.intercept, proxy._refused):
                time.sleep(0.02)
        if fault in ("down", "hang"):
            raise ConnectionResetError
        # Read whole, since emulators would store what there is of a body that breaks off.
        body = list(proxy._carry(self.rfile.read1, "bytes_sent", request.size))
        if fault in (None, "lose"):
            with proxy._turn:
                self.forward(request, body, lose=fault == "lose")
        else:
            self.reply(s3_error(503, "SlowDown") if fault == "slowdown" else fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = serve

    def forward(self, request, body, lose):
        # An idle connection that the server has closed must not look like a fault.
        if (sock := self.upstream.sock) and _has_ended(sock):
            self.upstream.close()
        self.upstream.putrequest(
            request.method, request.target, skip_host=True, skip_accept_encoding=True
        )
        for name, value in request.headers.items():
            self.upstream.putheader(name, value)
        self.upstream.endheaders()
        for chunk in body:
            # A server may answer early and hang up; its answer still counts.
            with contextlib.suppress(OSError):
                self.upstream.send(chunk)
        answer = self.upstream.getresponse()
        if lose:
            answer.read()
            raise ConnectionResetError
        chunks = self.proxy._carry(answer.read, "bytes_received")
        length = answer.getheader("Content-Length")
        if length is None:
            chunks = list(chunks)
            length = sum(map(len, chunks))
        self.start_answer(answer.status, answer.getheaders(), length)
        for chunk in chunks:
            self.wfile.write(chunk)

    def reply(self, reply):
        self.start_answer(reply.status, reply.headers.items(), len(reply.body))
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    def start_answer(self, status, headers, length):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def log_message(self, *_):
        pass


def _has_ended(sock):
    try:
        return sock.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) == b""
    except OSError as error:
        return not isinstance(error, BlockingIOError)
