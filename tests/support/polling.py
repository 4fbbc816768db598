"""Drives a rig's poller, and reads what it stored."""

import json

from collector.format import layout
from tests.support.session import SESSION, prefix

JOB = "0a000000"


async def cycle(rig, count=1, *, final=False):
    for _ in range(count):
        await rig.parts.poller.cycle(final=final)
        await rig.step(61)


def stored(rig, uri, session=SESSION):
    body = rig.contents().get(f"{prefix(session)}fetched_endpoints/{layout.answer_name(uri)}")
    return body and json.loads(body)


def one_job(dashboard, status, answer):
    dashboard.answers["/api/jobs/"] = [{"job_id": JOB, "status": status}, {"job_id": None}]
    dashboard.answers[f"/api/data/datasets/{JOB}"] = answer
