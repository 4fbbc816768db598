"""The replay server, in this process or as the real command."""

import contextlib
import json
import os
import re
import subprocess
import sys
import urllib.request
from collections import defaultdict

from aiohttp.test_utils import TestClient, TestServer
from yarl import URL

from collector.replay.app import create_app
from collector.stores.local import LocalStore
from tests.support.processes import running, wait_until

COLLECTOR = [sys.executable, "-m", "collector"]


class WatchedStore(LocalStore):
    """Notes the size of each read. A read takes its key's next fault: an error, or a gate."""

    def __init__(self, root):
        super().__init__(root)
        self.reads, self.faults = defaultdict(list), {}

    async def read(self, key, start=0, end=None):
        fault = self.faults[key].pop(0) if self.faults.get(key) else None
        if isinstance(fault, Exception):
            raise fault
        if fault:
            await fault.wait()
        content = await super().read(key, start, end)
        self.reads[key].append(len(content))
        return content


class Viewer:
    """Asks one session, or with an empty `base` the server."""

    def __init__(self, client, base):
        self.client, self.base = client, base

    async def get(self, uri, status=200, **options):
        url = URL(self.base + uri.removeprefix("/"), encoded=True)
        response = await self.client.get(url, **options)
        assert response.status == status, await response.text()
        return response

    async def json(self, uri, status=200):
        return await (await self.get(uri, status)).json()

    async def text(self, uri, status=200):
        return await (await self.get(uri, status)).text()

    async def data(self, uri):
        return (await self.json(uri))["data"]

    async def rows(self, uri):
        return (await self.data(uri))["result"]["result"]


@contextlib.asynccontextmanager
async def viewing(stored, store=None, ui_build=None, loopback=True):
    app = create_app(store or LocalStore(stored.root), ui_build=ui_build, loopback=loopback)
    async with TestClient(TestServer(app)) as client:
        yield Viewer(client, stored.url)


def collector(*arguments, env=None):
    command = [*COLLECTOR, *map(str, arguments)]
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)


@contextlib.contextmanager
def replay_server(store, log, *options, env=None):
    """The process of `collector replay`, with its `url`."""
    command = [*COLLECTOR, "replay", "--store", store, "--port", "0", *options]
    with running(command, log, {**os.environ, **(env or {})}) as process:

        def announced():
            assert process.poll() is None, log.read_text()
            return re.search(r" at http://\S+:(\d+)/\n", log.read_text())

        process.url = f"http://127.0.0.1:{wait_until(announced, 'the replay server')[1]}"
        yield process


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        body = response.read()
        return json.loads(body) if "json" in response.headers["Content-Type"] else body.decode()
