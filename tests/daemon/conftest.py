import shutil
import uuid

import pytest

from tests.support.s3 import minio_server, moto_server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = minio_server if shutil.which("minio") else moto_server
    with server(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def bucket():
    return f"test-{uuid.uuid4().hex}"
