import json
import re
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


def test_single_numbers_show_the_present_and_not_the_last_value_seen():
    panels = json.loads((ROOT / "cluster/grafana/jev-serve.json").read_text())["panels"]
    targets = [target for panel in panels if panel["type"] == "stat" for target in panel["targets"]]
    assert targets and all(target["instant"] and not target["range"] for target in targets)


def test_both_images_have_one_ubuntu_and_the_cuda_of_the_pins():
    dockerfile = (ROOT / "cluster/Dockerfile").read_text()
    bases = {name: image for image, name in re.findall(r"^FROM (\S+) AS (\w+)", dockerfile, re.M)}
    assert bases.keys() == {"cpu", "gpu"}
    assert all(re.search(r"ubuntu:?\$\{UBUNTU\}$", image) for image in bases.values())
    assert "install.sh ${KIND} ${PYTHON}" in dockerfile
    cuda = re.search(r"^nvidia-cuda-runtime==(\d+\.\d+)", pins("gpu"), re.M)[1]
    assert bases["gpu"].startswith(f"nvidia/cuda:{cuda}.")


def test_both_images_have_the_same_versions_of_all_but_torch():
    cpu, gpu = (dict(re.findall(r"^(\S+)==(\S+)", pins(kind), re.M)) for kind in ("cpu", "gpu"))
    assert {name for name in cpu if cpu[name] != gpu.get(name)} == {"torch"}


def test_an_image_with_another_python_does_not_build(tmp_path):
    for name, script in {"apt-get": "", "rm": "", "python3": "echo 3.11.2"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = ["/bin/sh", ROOT / "cluster/install.sh", "cpu", "3.12.3"]
    done = subprocess.run(
        command, env={"PATH": tmp_path}, cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (
        1,
        "this image has Python 3.11.2, and every image needs 3.12.3\n",
    )


def pins(kind):
    return (ROOT / f"requirements/{kind}.txt").read_text()
