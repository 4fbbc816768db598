"""Measures what metrics and export files cost: `python -m tests.history.metrics.measure`."""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from collector.sidecar.sources.scraper import Scraper
from tests.history.metrics import stored
from tests.sidecar.export_files import samples
from tests.support.processes import free_port, is_listening, running, wait_until
from tests.support.sources import core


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
