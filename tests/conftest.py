import os

from hypothesis import HealthCheck, settings

from tests.support.processes import OFFLINE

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
