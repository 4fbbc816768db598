"""Measures what metrics and export files cost: `python -m tests.history.metrics.measure`."""

import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from isal import igzip

from collector.format import scrape_line
from collector.sidecar.sources.scraper import Scraper
from tests.history.metrics import stored
from tests.sidecar.export_files import samples
from tests.support.processes import free_port, is_listening, running, wait_until
from tests.support.sources import core

NODES, DAY = 4, 2880


async def cpu_ms(job):
    start = time.process_time()
    await job
    return 1000 * (time.process_time() - start)


async def scraping(folder):
    port, session = free_port(), folder / "ray" / stored.KEYS.name
    session.mkdir(parents=True)
    (session / f"metrics_export_port_{stored.HEAD}").write_text(str(port))
    (folder / "metrics").write_bytes(stored.SCRAPE)
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", folder, port]
    with running(server, folder / "server.log"):
        wait_until(lambda: is_listening(port), "the server")
        async with core(folder / "ray", folder / "store", RAY_AUTH_MODE="disabled") as c:
            scraper = Scraper(c.settings, c.sessions, c.client, c.spool, c.ledger)

            async def once():
                await scraper.scrape()
                await c.mirror.flush()

            costs = [await cpu_ms(once()) for _ in range(120)]
    print(f"scrape and upload: median {statistics.median(costs):.0f} ms, most {max(costs):.0f} ms")


def a_day(folder):
    """The recorded scrape, with every value that is not 0 changed each time."""
    chance, size = random.Random(0), 0
    scrape = json.loads(stored.line(0, stored.SCRAPE, scrape_line.DEFAULT_MATCH))
    first = [family["values"] for family in scrape["families"]]
    for start in range(0, DAY, 90):
        lines = []
        for number in range(start, start + 90):
            scrape["time_ms"] = stored.START + 30_000 * number
            for family, values in zip(scrape["families"], first, strict=True):
                factor = chance.uniform(1, 2) if family["type"] == "gauge" else number + 1
                family["values"] = [float(f"{value * factor:.10g}") for value in values]
            lines.append(json.dumps(scrape, separators=(",", ":")).encode() + b"\n")
        body = igzip.compress(b"".join(lines), 1)
        size += len(body)
        for node in range(NODES):
            stored.put(folder, body, f"{node:056x}", stored.START + 30_000 * start)
    print(f"a node's day: {size / 1e6:.1f} MB, {sum(map(len, first))} series")
    for options in ([], ["--match", "ray_node_*"], ["--format", "openmetrics"]):
        command = [sys.executable, "-m", "collector", "metrics", "latest", "--store", folder]
        process = subprocess.Popen([*command, *options], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        cpu = usage.ru_utime + usage.ru_stime
        print(f"{NODES} nodes' day {options}: {cpu:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB")


async def tailing(folder):
    files = samples.export_folder(folder / "ray")
    for pid in range(100, 5100):
        (files / f"event_EXPORT_TASK_{pid}.log").touch()
    os.utime(files, (1, 1))
    records = b"".join(map(Path.read_bytes, sorted(samples.FILES.glob("*_TASK_*")))) * 200
    async with core(folder / "ray", folder / "store") as c:
        tailer = samples.tailer(c)
        idle = statistics.median([await cpu_ms(tailer.poll()) for _ in range(50)])
        (files / "event_EXPORT_TASK_100.log").write_bytes(records)
        busy = await cpu_ms(samples.drain(tailer, final=True))
    each = 1000 * busy / records.count(b"\n")
    print(f"export files: {idle:.1f} ms an idle turn with 5,000 files, {each:.0f} µs a record")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(scraping(Path(scratch, "scrape")))
        asyncio.run(tailing(Path(scratch, "tail")))
        a_day(Path(scratch, "day"))
