import pytest

from tests.replay.stored import Stored


@pytest.fixture
def stored(tmp_path):
    return Stored(tmp_path / "store")
