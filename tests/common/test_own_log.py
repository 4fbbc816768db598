import json
import logging

import pytest
import structlog

from collector.common import own_log
from collector.common.secrets import keep_secrets
from collector.common.text import byte_size


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    monkeypatch.setattr(own_log, "_repeats", own_log.RepeatFilter())
    monkeypatch.setattr(logging.root, "handlers", [])


def test_repeats_are_folded_and_counted():
    now = 0
    fold = own_log.RepeatFilter(lambda: now)
    line = {"event": "store_denied", "hint": "grant it"}
    assert fold(None, "error", line) == line
    for _ in range(3):
        with pytest.raises(structlog.DropEvent):
            fold(None, "error", line)
    assert fold(None, "error", {**line, "hint": "another cause"})
    now = own_log.FOLD_SECONDS
    assert fold(None, "error", line)["repeated"] == 3
    fold.forget("store_")
    assert fold(None, "error", line) == line


def test_logfmt_is_one_line_whatever_a_value_holds(capsys):
    own_log.configure("info", None)
    structlog.get_logger().debug("hidden")
    structlog.get_logger().info("seen", path="a\nb \x1b[31m\udcff", size=byte_size(13_000_000))
    [line] = capsys.readouterr().err.splitlines()
    assert line.isprintable()
    assert " level=info event=seen path=" in line
    assert line.endswith(" size=12.4MiB")


def test_no_credential_is_logged(capsys):
    keep_secrets({"AWS_SECRET_ACCESS_KEY": "from-the-environment", "S3_BUCKET": "my-bucket"})
    own_log.configure("info", "json")
    text = (
        "my-bucket from-the-environment http://user:pw1@host/?X-Amz-Signature=pw2&sig=pw3"
        "&X-Amz-Security-Token=pw4 AccountKey=pw5; Bearer pw6"
    )
    structlog.get_logger().error("failed", error=ValueError(text))
    logging.getLogger("botocore").warning(text)
    lines = capsys.readouterr().err.splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["failed", "library_warning"]
    assert all("my-bucket" in x and "pw" not in x and "environment" not in x for x in lines)
