"""Ray's own shutdown stays out of the stored answers."""

import copy
import json

import pytest

from collector.rayio.endpoints import PLACEMENT_GROUPS, SERVE
from tests.support.polling import cycle, stored
from tests.support.session import NODE


@pytest.fixture
async def rig(make_head):
    made = make_head()
    await cycle(made)
    return made


def deployment(serve, application="hello_app"):
    return serve["applications"][application]["deployments"]["Hello"]


def migrating(serve, states=("PENDING_MIGRATION",)):
    changed = copy.deepcopy(serve)
    [replica] = deployment(changed)["replicas"]
    deployment(changed)["replicas"] = [replica | {"state": state} for state in states]
    deployment(changed)["num_running_replicas_at_target_version"] = 0
    return changed


# The first three are what a draining Ray 2.61 shows, one after the other.
@pytest.mark.parametrize(
    "states", [["PENDING_MIGRATION"], ["STOPPING", "STARTING"], ["STARTING"], []]
)
async def test_the_final_poll_does_not_store_the_draining(rig, dashboard, states):
    before = stored(rig, SERVE)
    dashboard.answers[SERVE] = migrating(before, states)
    await cycle(rig, final=True)
    assert stored(rig, SERVE) == before


async def test_before_the_signal_a_migration_is_stored_only_if_it_lasts(rig, dashboard):
    before = stored(rig, SERVE)
    dashboard.answers[SERVE] = after = migrating(before)
    await cycle(rig, 2)
    assert stored(rig, SERVE) == before
    await cycle(rig)
    assert stored(rig, SERVE) == after


@pytest.mark.parametrize("final", [False, True])
async def test_a_draining_proxy_is_normal_until_the_end(rig, dashboard, final):
    before = stored(rig, SERVE)
    dashboard.answers[SERVE] = after = before | {"proxies": {NODE: {"status": "DRAINING"}}}
    await cycle(rig, final=final)
    assert stored(rig, SERVE) == (before if final else after)


@pytest.mark.parametrize(
    ("of_application", "of_deployment"),
    [
        ({"last_deployed_time_s": 1}, {}),
        ({"status": "DEPLOY_FAILED"}, {}),
        ({}, {"status": "UNHEALTHY"}),
        ({}, {"target_num_replicas": 5}),
    ],
)
async def test_a_real_change_is_stored_beside_the_teardown(
    make_head, dashboard, of_application, of_deployment
):
    before = json.loads(dashboard.answers[SERVE])
    running = before["applications"]["hello_app"]
    before["applications"] |= {"changed": copy.deepcopy(running), "deleted": copy.deepcopy(running)}
    dashboard.answers[SERVE] = before
    rig = make_head(RAY_COLLECTOR_REDACT="false")
    await cycle(rig)
    dashboard.answers[SERVE] = after = migrating(before)
    after["applications"]["new"] = after["applications"].pop("deleted")
    after["applications"]["changed"] |= of_application
    deployment(after, "changed").update(of_deployment)
    await cycle(rig, final=True)
    assert stored(rig, SERVE)["applications"] == after["applications"] | {"hello_app": running}


async def test_a_final_answer_that_shows_no_draining_is_stored(rig, dashboard):
    dashboard.answers[SERVE] = after = migrating(stored(rig, SERVE), ["RUNNING", "STOPPING"])
    await cycle(rig, final=True)
    assert stored(rig, SERVE) == after


@pytest.mark.parametrize(
    ("state", "final", "is_stored"),
    [("RESCHEDULING", True, False), ("RESCHEDULING", False, True), ("CREATED", True, True)],
)
async def test_groups_that_lose_their_nodes(rig, dashboard, state, final, is_stored):
    before = stored(rig, PLACEMENT_GROUPS)
    dashboard.answers[PLACEMENT_GROUPS] = after = copy.deepcopy(before)
    after["data"]["result"]["result"][0]["state"] = state
    await cycle(rig, final=final)
    assert stored(rig, PLACEMENT_GROUPS) == (after if is_stored else before)
