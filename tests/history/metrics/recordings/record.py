"""Trains PPO and IMPALA beside the real collector, and checks its metrics against RLlib's results.

    TEST_RAY_BIN=<bin of an environment with ray[default,rllib] and torch> \\
        python -m tests.history.metrics.recordings.record [FOLDER]

With a folder, it also writes the recording that the tests use there.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.history.metrics.stored import command
from tests.support.daemon import collector
from tests.support.ray_cluster import RAY_BIN, ray_node, ray_root

ITERATIONS = {"PPO": 40, "IMPALA": 20}
KEPT = ("ray_rllib_", "ray_node_cpu_utilization", "ray_node_mem_used")


def train(node, algorithm):
    script = Path(__file__).with_name("train.py")
    output = subprocess.check_output(
        [RAY_BIN / "python", script, algorithm, str(ITERATIONS[algorithm])],
        env={**node.env, "RAY_ADDRESS": node.address},
        text=True,
    )
    return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


def trimmed(store):
    for path in sorted(store.glob("**/metrics/*.gz")):
        for line in gzip.decompress(path.read_bytes()).splitlines():
            scrape = json.loads(line)
            scrape["families"] = [f for f in scrape["families"] if f["name"].startswith(KEPT)]
            yield json.dumps(scrape, separators=(",", ":")) + "\n"


def main(folder):
    with (
        ray_root() as root,
        ray_node(root, {"OMP_NUM_THREADS": "1"}, options=["--num-cpus=6"]) as node,
        collector(
            folder, root, RAY_COLLECTOR_METRICS_INTERVAL="5s", RAY_DASHBOARD_ADDRESS=node.dashboard
        ) as daemon,
    ):
        results = {algorithm: train(node, algorithm) for algorithm in ITERATIONS}
        node.stop()
        assert daemon.stop() == 0, daemon.log
    print(json.dumps(results), command(daemon.store, "--rllib")[0], sep="\n")
    [ppo, _] = json.loads(command(daemon.store, "--rllib", "--format", "json")[0])
    assert ppo["env_steps_sampled"]["total"] == results["PPO"]["sampled"]
    assert ppo["env_steps_trained"]["total"] == results["PPO"]["trained"]
    for target in map(Path, sys.argv[1:]):
        recording = "".join(trimmed(daemon.store)).encode()
        (target / "rllib.jsonl.gz").write_bytes(gzip.compress(recording, mtime=0))
        (target / "results.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
