import json
import shutil
import subprocess
import urllib.parse
import urllib.request

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from collector.history.metrics import folding, openmetrics
from tests.history.metrics.stored import (
    HEAD,
    KEYS,
    SCRAPE,
    START,
    WORKER,
    command,
    family,
    session_at,
    write,
)
from tests.support.processes import free_port, missing, running, wait_until


async def text_of(root):
    return await folding.read(
        session_at(root), lambda found: "".join(openmetrics.text(found, found.catalog, "demo"))
    )


async def exported(root):
    """Read by a strict parser, which raises for what the standard forbids."""
    text = await text_of(root)
    return list(text_string_to_metric_families(text))


async def test_a_whole_real_scrape_is_valid_and_keeps_its_types(tmp_path):
    write(tmp_path, [SCRAPE])
    families = await exported(tmp_path)
    assert sum(len(one.samples) for one in families) == 2195
    assert {one.type for one in families} == {"counter", "gauge", "histogram"}


def histogram(low=1, everything=2, count=2, total=3, bound="1.0"):
    buckets = {f'_bucket{{le="{bound}"}}': low, '_bucket{le="+Inf"}': everything}
    return family("h", "histogram", buckets | {"_count": count, "_sum": total})


@pytest.mark.parametrize(
    ("texts", "kinds"),
    [
        ([histogram()], {"histogram"}),
        (
            ['# HELP g a "b" \\\\n \\n c\n' + family("g", "gauge", {'{a="\\"\\n\\\\"}': "-Inf"})],
            {"gauge"},
        ),
        ([family("x", "gauge", {"": 1}) + family("x_total", "counter", {"": 1})], {"unknown"}),
        ([histogram() + family("h_sum", "gauge", {'{a="b"}': 1})], {"unknown"}),
        ([family("c", "counter", {"": 1})], {"unknown"}),
        ([family("c_total", "counter", {"": "NaN"})], {"unknown"}),
        ([family("s", "summary", {'{quantile="0.5"}': 1, "_count": 1})], {"unknown"}),
        ([histogram(low=5)], {"unknown"}),
        ([histogram(count=3)], {"unknown"}),
        ([histogram(total=-1)], {"unknown"}),
        ([histogram(), histogram(bound="2.0")], {"unknown"}),
    ],
)
async def test_what_would_break_a_rule_loses_its_type_and_no_sample(tmp_path, texts, kinds):
    write(tmp_path, texts)
    families = await exported(tmp_path)
    assert {one.type for one in families} == kinds
    lines = [line for text in texts for line in text.splitlines() if not line.startswith("#")]
    assert sum(len(one.samples) for one in families) == len(lines)


async def test_a_histograms_times_are_not_interleaved(tmp_path):
    # Not through the strict parser, which mistakes a histogram's second time for duplicates.
    write(tmp_path, [histogram(), histogram(2, 3, 3, 4)])
    text = await text_of(tmp_path)
    assert [line.split()[1:] for line in text.splitlines()[1:-1]] == [
        *([f"{value}.0", "1798178000.000"] for value in (1, 2, 2, 3)),
        *([f"{value}.0", "1798178030.000"] for value in (2, 3, 3, 4)),
    ]


def test_prometheus_takes_the_export_and_answers_as_for_a_live_cluster(tmp_path):
    for tool in ("promtool", "prometheus"):
        if not shutil.which(tool):
            missing(tool)

    def steps(value, worker):
        return family("steps_total", "counter", {f'{{WorkerId="{worker}",instance="x"}}': value})

    # One worker's counter is reset. Another is replaced. Both nodes have the same labels.
    texts = [steps(v, "a") + steps(10, "b" if v > 20 else "c") for v in (30, 60, 0, 20)]
    write(tmp_path / "store", [text.encode() + SCRAPE for text in texts])
    write(tmp_path / "store", [SCRAPE], WORKER, START + 3 * 3600_000)
    write(tmp_path / "store", [SCRAPE], WORKER, START + 1000)
    dump, data, port = tmp_path / "dump.txt", tmp_path / "data", free_port()
    dump.write_text(command(tmp_path / "store", "--format", "openmetrics")[0])
    subprocess.run(
        ["promtool", "tsdb", "create-blocks-from", "openmetrics", dump, data], check=True
    )
    (tmp_path / "empty.yml").touch()
    server = ["prometheus", f"--config.file={tmp_path}/empty.yml", f"--storage.tsdb.path={data}"]
    server += ["--storage.tsdb.retention.time=100y", f"--web.listen-address=127.0.0.1:{port}"]

    def query(expression, seconds=90):
        asked = urllib.parse.urlencode({"query": expression, "time": START / 1000 + seconds})
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/v1/query?{asked}") as answer:
                found = json.load(answer)["data"]["result"]
        except OSError:
            return None
        return {",".join(one["metric"].values()): float(one["value"][1]) for one in found}

    with running(server, tmp_path / "prometheus.log"):
        wait_until(lambda: query("vector(1)"), "Prometheus to start")
        # The filters of Ray's Grafana panels.
        chosen = f'SessionName=~"{KEYS.name}",ray_io_cluster=~"demo",instance=~".+"'
        cores = f"ray_node_cpu_utilization{{{chosen}}} * ray_node_cpu_count{{{chosen}}} / 100"
        assert query(f"sum({cores}) by (instance)") == {HEAD: 1.98, WORKER: 1.98}
        assert query(f"sum({cores}) by (instance)", 3 * 3600) == {WORKER: 1.98}
        assert query('count({__name__=~".+",__name__!="steps_total"})') == {"": 2 * 2195}
        blocks = "sum(ray_data_block_completion_time_bucket) by (le)"
        assert query(f"histogram_quantile(0.5, {blocks})") == {"": 0.05}
        assert query("sum(resets(steps_total[5m])) by (WorkerId)") == {"a": 1, "b": 0, "c": 0}
        assert query("count(steps_total) by (exported_instance)") == {"x": 3}
