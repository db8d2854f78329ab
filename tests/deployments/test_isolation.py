import os
import subprocess
import sys

from deployments.isolation import local_environment

# Ray's own lookup, with its HTTP calls recorded in place of being sent.
PROBE = """
import os, requests
asked = []
def record(self, method, url, **_):
    asked.append(url)
    raise requests.ConnectionError
requests.Session.request = record
from ray._common.usage import usage_lib
usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))
print(len(asked), usage_lib.usage_stats_enabled())
"""


def probe(variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith("KUBERNETES")} | variables
    return subprocess.check_output([sys.executable, "-c", PROBE], env=env, text=True).split()


def test_ray_asks_no_metadata_address_and_reports_no_usage(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "real"))
    local = local_environment(tmp_path)
    assert probe(local) == ["0", "False"]
    # Without the stand-in home it would ask, so the probe can fail.
    assert probe(local | {"HOME": str(tmp_path / "real")})[0] != "0"


def test_the_stand_in_home_keeps_caches_in_the_real_one(tmp_path, monkeypatch):
    real = tmp_path / "real"
    monkeypatch.setenv("HOME", str(real))
    local_environment(tmp_path)
    (tmp_path / "home" / ".cache" / "model").touch()
    assert (real / ".cache" / "model").exists()
    assert not (real / "ray_bootstrap_config.yaml").exists()
