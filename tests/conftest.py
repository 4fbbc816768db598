import os

import pytest
import structlog
from hypothesis import HealthCheck, settings

from tests.support.fake_dashboard import FakeDashboard
from tests.support.processes import OFFLINE
from tests.support.ray_cluster import ray_root
from tests.support.rig import Rig

os.environ.update(OFFLINE)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("TEST_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _plain_log():
    """Undo any test's logging setup, which would hold on to its captured stream."""
    yield
    structlog.reset_defaults()


@pytest.fixture
def root():
    """A folder for Ray, with a path short enough for its sockets."""
    with ray_root() as folder:
        yield folder


@pytest.fixture
async def make_rig(tmp_path, root):
    rigs = []

    def make(**variables):
        rigs.append(Rig(tmp_path, root, **variables))
        return rigs[-1]

    yield make
    for rig in rigs:
        await rig.close()


@pytest.fixture
def dashboard():
    with FakeDashboard() as server:
        yield server
