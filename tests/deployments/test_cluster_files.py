import subprocess
import sys

import pytest
import yaml

from deployments import config_file
from tests.support.prometheus import FOLDER, program
from tests.support.serving import ROOT


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("file", ["examples/serve_cascade.yaml", "cluster/serve_gpu_cascade.yaml"])
def test_the_cascades_pass_the_settings(file):
    settings = config_file.load(ROOT / file).settings
    assert settings.default_pool.escalate_to == list(settings.all_pools)[1]


def test_the_dashboard_is_what_its_script_writes():
    written = run(sys.executable, ROOT / "cluster/grafana/dashboard.py")
    assert written == (ROOT / "cluster/grafana/jev-serve.json").read_text()


@pytest.mark.system
def test_promtool_takes_the_config_and_each_alert_fires_when_it_should():
    run(program("promtool"), "check", "config", FOLDER / "one_machine.yaml")
    run(program("promtool"), "test", "rules", ROOT / "tests/cluster/alert_cases.yaml")


def test_each_alert_has_a_case_and_a_first_step():
    [group] = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    for file in ("tests/cluster/alert_cases.yaml", "docs/operations.md"):
        text = (ROOT / file).read_text()
        assert [rule["alert"] for rule in group["rules"] if rule["alert"] not in text] == []
