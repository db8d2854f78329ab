"""A task as a file, from the light client, for an agent and in SQL."""

import asyncio
import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from mcp import Client as Agent
from mcp import StdioServerParameters

import jev_runtime
from tests.support import topics
from tests.support.loop import DOG, listed
from tests.support.serving import ROOT
from tests.support.topics import OUTSIDER, labelled, write


def test_an_export_without_examples_holds_no_text_and_answers_as_the_service_does(service, command):
    service.define(max_error=0.1, record=True)
    wrong = [{"state": f"{DOG} {n}", "labels": {"topic": "cats"}} for n in "ab"]
    quality = service.learn([*labelled(600), *wrong])["quality"]
    assert quality["topic"]["suspect_labels"]
    labels = {"topic": "dogs"}
    id_ = service.decide(f"{DOG} again")["x_decision_id"]
    service.call("POST", "feedback", {"decision_id": id_, "labels": labels})
    command("tasks export pets bare.task --no-examples")
    assert b"filler" not in Path("bare.task").read_bytes()

    texts = [OUTSIDER, *(row["state"] for row in labelled(40, seed=1, vague=0.3))]
    model = jev_runtime.load("bare.task", topics.Encoder())
    command("tasks import copy bare.task")
    for text, found in zip(texts, model.predict(texts), strict=True):
        for name in ("pets", "copy"):
            served, own = service.decide(text, f"task:{name}")["answers"]["topic"], found["topic"]
            assert own["probabilities"] == pytest.approx(served["probabilities"], abs=1e-5)
            assert own["x_certainty"] == pytest.approx(served["x_certainty"], abs=1e-4)
    assert {found["topic"]["x_certainty"]["accept"] for found in model.predict(texts)} == {
        True,
        False,
    }


def test_models_lists_the_tasks(taught):
    found = taught.call("GET", "models")
    assert [model["name"] for model in found["models"]][1:] == ["task:pets"]
    assert [model["id"] for model in found["data"]][1:] == ["task:pets"]
    assert len(taught.call("GET", "models", headers={"Origin": "http://other.test"})["data"]) == 1


def test_an_agent_decides_and_corrects_with_its_keys_rights(service, monkeypatch):
    monkeypatch.setenv("JEV_API_KEYS", "boss team=a, app team=a role=decide")
    service.restart()
    service.http.headers["Authorization"] = "Bearer boss"
    service.define(record=True)
    service.learn(labelled(80))

    async def work(key):
        program = str(Path(sys.executable).with_name("jev-serve"))
        env = {"JEV_URL": service.url, "JEV_API_KEY": key}
        async with Agent(StdioServerParameters(command=program, args=["mcp"], env=env)) as agent:
            [task] = (await agent.call_tool("list_tasks")).structured_content["tasks"]
            reply = (
                await agent.call_tool("decide", {"text": DOG, "task": task["name"]})
            ).structured_content
            assert reply["answers"]["topic"]["choice"] == "dogs"
            correction = {"decision_id": reply["x_decision_id"], "labels": {"topic": "cats"}}
            return await agent.call_tool("send_feedback", correction)

    refused = asyncio.run(work("app"))
    assert refused.is_error and "role review" in refused.content[0].text
    assert not asyncio.run(work("boss")).is_error
    assert [decision["labels"] for decision in listed(service)] == [{"topic": "cats"}, {}]


def test_the_documented_sql_function_runs(service, capsys):
    rows = labelled(80)
    service.define("tickets", questions={"team": topics.TOPIC}, max_error=0.3)
    service.learn(
        [{"state": r["state"], "labels": {"team": r["labels"]["topic"]}} for r in rows], "tickets"
    )
    Path("tickets.csv").write_text(f"text,id\n{DOG},1\n,2\n")
    [block] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/elsewhere.md").read_text(), re.DOTALL
    )
    exec(block.replace("http://127.0.0.1:8000", service.url), {})
    assert capsys.readouterr().out == f"[('{DOG}', 'dogs', True), (None, None, None)]\n"


def test_the_light_distribution_asks_for_a_part_of_the_same():
    full, light = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "packages/client")
    )
    assert set(light["dependencies"]) < set(full["dependencies"])
    assert light["scripts"] == full["scripts"]


@pytest.mark.system
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_light_distribution_is_small_and_classifies_a_file(taught, tmp_path, source):
    def run(*command, **options):
        done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
        return done.stdout + done.stderr

    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {"JEV_URL": taught.url}
    files = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in filter(os.path.lexists, (ROOT / name for name in files.splitlines())):
        (copy := tmp_path / "clone" / name.relative_to(ROOT)).parent.mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(name, copy, follow_symlinks=False)
    run(sys.executable, "-m", "venv", "env", check=True)
    if source == "wheel":
        run("env/bin/pip", "wheel", "--no-deps", "./clone/packages/client", check=True)
        [wanted] = tmp_path.glob("*.whl")
    else:
        for step in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@localhost commit -m all",
        ):
            run("git", *step.split(), cwd="clone", check=True)
        wanted = (
            f"jev-serve-client @ git+file://localhost{tmp_path}/clone#subdirectory=packages/client"
        )
    run("env/bin/pip", "install", wanted, check=True)
    size = sum(path.stat().st_size for path in Path("env/lib").rglob("*") if path.is_file())
    print(f"{size / 1e6:.0f} MB")
    assert size < 150e6

    def command(line):
        return run("env/bin/jev-serve", *line.split())

    write(labelled(8, seed=1))
    for output in ("out.csv", "out.xlsx"):
        assert "Error" not in command(
            f"classify in.csv --task pets --text-column text --output {output}"
        )
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["topic"] for row in rows] == [row["pet"] for row in rows] == [*topics.TOPICS] * 2
    labels = "in.csv --task pets --text-column text --label topic=pet"
    assert "candidate 2 waits" in command(f"learn {labels} --no-serve")
    write(labelled(8, seed=2))
    assert "no more than noise" in command(f"compare {labels}")
    assert json.loads(command("tasks show pets --json"))["candidate"] == 2
    for line in (f"evaluate {labels}", "serve", "classify in.csv --task pets --output folder/"):
        assert re.search(r"Error: this needs \w+, .*install jev-serve\n$", command(line))
    program = "from jev_runtime import Client as C; print(C(%r).decide(%r, task='pets')['answers'])"
    assert "'choice': 'dogs'" in run("env/bin/python", "-c", program % (taught.url, DOG))
    assert "Traceback" not in run("env/bin/jev-serve", "mcp", input="")
