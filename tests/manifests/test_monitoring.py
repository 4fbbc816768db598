import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.manifests.rendering import build, program


def spec(kind):
    return next(resource["spec"] for resource in build("monitoring") if resource["kind"] == kind)


@pytest.fixture
def promtool(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec("PrometheusRule")))

    def run(*words):
        command = [program("promtool"), *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_rules_and_relabelings_are_valid(promtool, tmp_path):
    relabelings = [
        {re.sub("[A-Z]", lambda m: f"_{m[0].lower()}", key): value for key, value in rule.items()}
        for rule in spec("PodMonitor")["podMetricsEndpoints"][0]["relabelings"]
    ]
    scrape = {"job_name": "pods", "relabel_configs": relabelings}
    config = {"rule_files": ["rules.yaml"], "scrape_configs": [scrape]}
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    assert "rules found" in promtool("check", "config", "prometheus.yaml")


def test_each_alert_fires_for_its_fault_and_no_other(promtool, tmp_path):
    cases = Path(shutil.copy(Path(__file__).with_name("alert_cases.yaml"), tmp_path))
    for rule in spec("PrometheusRule")["groups"][0]["rules"]:
        assert f'"{rule["alert"]}"' in cases.read_text()
    assert "SUCCESS" in promtool("test", "rules", cases.name)
