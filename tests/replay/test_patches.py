"""Our edits to the script of Ray's UI. What they achieve is tested in a browser."""

import json
import re
from html import unescape

from collector.replay import ui
from collector.replay.ui import patches
from tests.replay.serving import viewing


def changed_build(folder, old, new):
    [main] = ui.find_build().glob("static/js/main.*.js")
    assert old in main.read_text()
    (folder / "static/js").mkdir(parents=True)
    (folder / "static/js/main.1.js").write_text(main.read_text().replace(old, new))
    (folder / "index.html").write_text("<head></head>")
    return folder


async def test_a_patch_that_does_not_fit_is_left_out_whole_and_reported(stored, tmp_path, caplog):
    build = changed_build(tmp_path / "build", '"task_id="', '"taskId="')
    async with viewing(stored, ui_build=build) as viewer:
        [warning] = caplog.messages
        page, script = await viewer.text(""), await viewer.text("static/js/main.1.js")
    assert "so a task's attempts share one log; install a Ray from 2.52 to 2.61" in warning
    facts = json.loads(unescape(re.search('data-facts="(.*?)"', page)[1]))
    assert facts["flaws"] == ["a task's attempts share one log"]
    assert "replay.attemptId" not in script
    assert "replay.chip" in script


def test_every_hook_that_a_patch_calls_exists():
    [main] = ui.find_build().glob("static/js/main.*.js")
    script, flaws = patches.apply(main.read_text())
    hooks = ui.list_files(ui.find_build())["static/replay-hooks.js"].read_text()
    called = set(re.findall(r"\breplay\.(\w+)\(", script))
    assert (flaws, len(called) > 10) == ([], True)
    assert called <= set(re.findall(r"^    (\w+)[(:,]", hooks, re.M))
