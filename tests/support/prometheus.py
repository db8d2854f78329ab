import json
import re
import shutil
import subprocess
from contextlib import contextmanager

import httpx
import yaml

from tests.support.serving import ROOT, free_port

FOLDER = ROOT / "cluster/prometheus"


def program(name):
    path = shutil.which(name)
    assert path, f"these tests need {name}; on Debian or Ubuntu: apt-get install prometheus"
    return path


def dashboard_queries():
    panels = json.loads((ROOT / "cluster/grafana/jev-serve.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", ())]


def is_about_tasks(query):
    return bool(re.search(r"task|learning|store|records", query))


def filled(query):
    return query.replace("$__rate_interval", "30m").replace("$pool", ".*")


def alert_queries():
    [group] = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    return [rule["expr"] for rule in group["rules"]]


@contextmanager
def prometheus_scraping(port, folder):
    """Runs the shipped config against that port, and gives a function that queries it."""
    config = yaml.safe_load((FOLDER / "one_machine.yaml").read_text())
    config["global"]["scrape_interval"] = "4s"
    config["rule_files"] = [str(FOLDER / file) for file in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{port}"]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [program("prometheus"), "--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb"]

    def query(expression):
        url = f"http://{address}/api/v1/query"
        reply = httpx.get(url, params={"query": expression}, trust_env=False, timeout=60).json()
        assert reply["status"] == "success", reply
        return [float(series["value"][1]) for series in reply["data"]["result"]]

    with subprocess.Popen(
        [*command, f"--web.listen-address={address}"], cwd=folder, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield query
        finally:
            process.terminate()
