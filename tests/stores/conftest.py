import contextlib
import os
import re

import pytest

from collector.settings import load_store
from collector.stores import gcs, open_store, remote, transport
from tests.support import clouds, s3
from tests.support.fault_proxy import FaultProxy
from tests.support.processes import OFFLINE
from tests.support.store_process import store_process

_AMBIENT = re.compile(
    r"(?i)(AWS|AZURE|ALIBABA|GOOGLE|GCE|CLOUDSDK|IDENTITY|MSI|STORAGE)_|\w+_proxy$"
)


@pytest.fixture(autouse=True)
def no_ambient_cloud(monkeypatch, tmp_path):
    """No test sees the developer's credentials, or asks a cloud's metadata address for some."""
    for name in list(filter(_AMBIENT.match, os.environ)):
        monkeypatch.delenv(name)
    guards = {
        "HOME": str(tmp_path),
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        "ALIBABA_CLOUD_ECS_METADATA_DISABLED": "true",
    }
    for name, value in (OFFLINE | guards).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0.001)
    monkeypatch.setattr(gcs.store, "WRITE_SECONDS", 0)


def _server_fixture(start):
    @pytest.fixture(scope="session")
    def fixture(tmp_path_factory):
        with start(tmp_path_factory.mktemp("server")) as server:
            yield server

    return fixture


minio_backend = _server_fixture(s3.minio_server)
moto_backend = _server_fixture(s3.moto_server)
gcs_backend = _server_fixture(clouds.gcs_server)
azure_backend = _server_fixture(clouds.azurite_server)


@pytest.fixture
def oss_backend(minio_backend):
    return clouds.OssServer(minio_backend.port)


@pytest.fixture
def server(backend, request):
    """Each module or test says which `backend` it is about."""
    return None if backend == "local" else request.getfixturevalue(f"{backend}_backend")


@pytest.fixture
def proxy(server, backend):
    with FaultProxy(server.port if server else 0, serial=backend == "gcs") as proxy:
        yield proxy


@pytest.fixture
async def open_with(monkeypatch):
    """Opens a store from variables, as the daemon does. None leaves a variable out."""
    opened = []

    def open_with(variables):
        for name, value in variables.items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, value)
        opened.append(open_store(load_store(os.environ)[0]))
        return opened[-1]

    yield open_with
    for store in opened:
        await store.close()


@pytest.fixture
def connect(server, proxy, bucket, tmp_path, open_with):
    """Opens this test's bucket through the proxy, with these variables changed."""
    local = {"STORAGE_BACKEND": "local", "LOCAL_STORAGE_DIR": str(tmp_path / "store")}
    usual = server.env(bucket, proxy.port) if server else local
    return lambda **changed: open_with(usual | {"STORAGE_ROOT_DIR": "root/dir"} | changed)


@pytest.fixture
def store(connect):
    return connect()


@pytest.fixture
def drive(server, proxy, bucket, tmp_path):
    """Like `connect`, in a process of its own. Some libraries read variables once, at import."""
    with contextlib.ExitStack() as stack:

        def drive(**changed):
            variables = os.environ | server.env(bucket, proxy.port) | changed
            given = {name: value for name, value in variables.items() if value is not None}
            return stack.enter_context(store_process(given, tmp_path / "store.log"))

        yield drive


@pytest.fixture
def patience(monkeypatch):
    """Sets how long a request may go without progress."""
    return lambda seconds: monkeypatch.setattr(transport, "STALL_SECONDS", seconds)
