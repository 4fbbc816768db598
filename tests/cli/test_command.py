import re
from pathlib import Path

import pytest

import collector
from collector import cli
from collector.cli.overview import COMMANDS, overview
from tests.support.daemon import run


def test_help_and_version(tmp_path):
    assert run(tmp_path, tmp_path, "--version").stdout == f"collector {collector.__version__}\n"
    done = run(tmp_path, tmp_path, "--help")
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("replay", "--storage-backend", "S3_BUCKET"))
    assert overview() in done.stdout


def test_every_command_is_listed_and_grouped_as_the_docs_are():
    sources = Path(cli.__file__).parent.glob("[!_]*.py")
    assert {path.stem for path in sources if "\ndef main(" in path.read_text()} == {
        *COMMANDS,
        "run",
    }
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    tasks = re.findall(r"^\| ([^|]+) \| \[", readme, re.MULTILINE)
    assert [task.lower() for task in tasks] == re.findall(r"^(\w.*):$", overview(), re.MULTILINE)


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
