import pytest

import collector
from tests.support.daemon import run


def test_help_and_version(tmp_path):
    assert run(tmp_path, tmp_path, "--version").stdout == f"collector {collector.__version__}\n"
    done = run(tmp_path, tmp_path, "--help")
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("replay", "--storage-backend", "S3_BUCKET"))


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("--storage-backend=s4", "STORAGE_BACKEND"),
        ("--storage-backend=gcs", "GCS_BUCKET"),
        ("--no-such-flag", "--no-such-flag"),
        ("list", "unknown command"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(tmp_path, word, cause):
    done = run(tmp_path, tmp_path, word)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert cause in line
