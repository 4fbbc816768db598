import bisect
import csv
import io
import json

import pytest

from collector.history.metrics import folding, rllib
from tests.history.metrics.stored import (
    HEAD,
    RECORDINGS,
    START,
    WORKER,
    command,
    family,
    put,
    read,
    session_at,
    write,
)

BOUNDS = [0.1, 1.0, 3.0, 9.0]
SAMPLED = "ray_rllib_env_runner_num_env_steps_sampled_counter_total"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    root = tmp_path_factory.mktemp("rllib")
    put(root, (RECORDINGS / "rllib.jsonl.gz").read_bytes())
    return root


@pytest.fixture(scope="module")
def view(recorded):
    runs = json.loads(command(recorded, "--rllib", "--format", "json")[0])
    return {run["algorithm"]: run for run in runs}


@pytest.fixture(scope="module")
def results():
    return json.loads((RECORDINGS / "results.json").read_text())


def test_ppos_counters_equal_its_own_results(view, results):
    ppo, own = view["PPO"], results["PPO"]
    assert ppo["iterations"] == own["iterations"]
    assert ppo["env_steps_sampled"]["total"] == own["sampled"]
    assert ppo["env_steps_trained"]["total"] == own["trained"]
    assert ppo["module_steps_trained"]["total"] == own["module_steps_trained"]


def test_impalas_counters_are_ahead_of_its_results_by_the_work_in_flight(view, results):
    impala, own = view["IMPALA"], results["IMPALA"]
    assert impala["iterations"] == own["iterations"]
    assert 0 <= impala["env_steps_sampled"]["total"] - own["sampled"] <= 1000
    assert 0 <= impala["env_steps_trained"]["total"] - own["trained"] <= 1000
    assert {step["component"] for step in impala["steps"]} == {
        "algorithm",
        "learners",
        "aggregators",
    }


@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA"])
def test_times_and_rates_agree_with_the_algorithms_clock(view, results, algorithm):
    run, own = view[algorithm], results[algorithm]
    step = run["steps"][0]
    assert (step["step"], step["share"]) == ("step", 1)
    assert (
        step["mean_seconds_min"] <= own["seconds"] / own["iterations"] <= step["mean_seconds_max"]
    )
    rate = own["sampled"] / own["seconds"]
    assert run["env_steps_sampled"]["per_second"] == pytest.approx(rate, rel=0.2)


def test_a_step_below_the_lowest_bucket_gets_only_a_bound(view, recorded):
    # Ray's own sum for it is dozens of times as long as the whole run.
    [step] = [step for step in view["IMPALA"]["steps"] if step["step"] == "training_step"]
    assert (step["mean_seconds"], step["share"]) == (None, None)
    assert step["mean_seconds_max"] == pytest.approx(0.1, rel=0.01)
    assert "< 100 ms" in command(recorded, "--rllib")[0]


def test_the_picture_and_the_csv(recorded, view, tmp_path):
    text, _ = command(recorded, "--rllib", "--format", "csv", "--plot", tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert [(row["step"], int(row["count"])) for row in csv.DictReader(io.StringIO(text))] == [
        (step["step"], step["count"]) for run in view.values() for step in run["steps"]
    ]


def timer(name, worker, durations, label="PPO"):
    """A histogram with a true sum."""
    labels, ordered = f'WorkerId="{worker}",rllib="{label}"', sorted(durations)
    samples = {f'_bucket{{{labels},le="{b}"}}': bisect.bisect_right(ordered, b) for b in BOUNDS}
    samples[f'_bucket{{{labels},le="+Inf"}}'] = samples[f"_count{{{labels}}}"] = len(durations)
    samples[f"_sum{{{labels}}}"] = sum(durations)
    return family(f"ray_rllib_{name}_time", "histogram", samples)


async def steps_of(root):
    [run] = rllib.runs((await read(root)).series)
    return run, {step.name: step for step in run.steps}


async def test_a_replaced_learner_and_a_reset_runner_count_once(tmp_path):
    def workers(n):
        # The first learner dies half way. Ray goes on reporting its last numbers.
        learners = timer("learner_update", "l1", [1.5] * min(n, 20) * 5)
        if n > 20:
            learners += timer("learner_update", "l2", [1.5] * (n - 20) * 5)
        return learners + family(SAMPLED, "counter", {'{WorkerId="r"}': 3000 * ((n - 1) % 25 + 1)})

    scrapes = range(1, 41)
    write(tmp_path, [timer("algorithm_step", "d", [6] * 5 * n) for n in scrapes], HEAD)
    write(tmp_path, map(workers, scrapes), WORKER, START)
    run, steps = await steps_of(tmp_path)
    update = steps["update"]
    assert (update.processes, update.timing.count, update.timing.total) == (2, 200, 300)
    assert update.share == pytest.approx(0.25)
    sampled = run.throughput["env_steps_sampled"]
    assert (sampled.total, sampled.per_second) == (120_000, pytest.approx(100))


async def test_a_reset_is_told_by_the_count_even_if_the_sum_rises(tmp_path):
    write(tmp_path, [timer("algorithm_step", "d", d) for d in ([0.5] * 3, [8])])
    run, _ = await steps_of(tmp_path)
    assert (run.training.count, run.training.total) == (4, 9.5)


async def test_one_script_that_trains_two_algorithms(tmp_path):
    ppo = timer("algorithm_step", "d", [4]) + timer("learner_update", "d", [1], "PPOTorchLearner")
    sac = timer("algorithm_step", "d", [5], "SAC") + timer("learner_update", "d", [4], "SACLearner")
    write(tmp_path, [ppo, ppo + sac])
    runs = rllib.runs((await read(tmp_path)).series)
    assert [(run.algorithm, run.steps[1].share) for run in runs] == [("PPO", 0.25), ("SAC", 0.8)]


async def test_a_run_that_ended_before_the_chosen_time_is_left_out(tmp_path):
    ppo, sac = timer("algorithm_step", "d", [4]), timer("algorithm_step", "e", [5], "SAC")
    write(tmp_path, [ppo, ppo + sac])
    runs = await folding.read(session_at(tmp_path), lambda m: rllib.stored_runs(m, START + 1))
    assert [run.algorithm for run in runs] == ["SAC"]


def test_a_run_that_died_in_its_first_iteration(tmp_path):
    write(tmp_path, [family(SAMPLED, "counter", {"": 500})])
    text, _ = command(tmp_path, "--rllib", "--plot", tmp_path / "a.svg")
    assert "no iteration had ended" in text and "500" in text
    assert "too few scrapes" in (tmp_path / "a.svg").read_text()
