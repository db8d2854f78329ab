import json
import subprocess
import sys
from pathlib import Path

import pytest

from jev_runtime.core.errors import BadSettings
from tests.support.scripted import ScriptedBackend, api_client
from tests.support.ticket import REFUND

# Users hold files like this one: it must open, unchanged, in every later release.
VERSION_1 = Path(__file__).with_name("profile_v1.json")


@pytest.fixture
def current(tmp_path):
    """A version 1 file whose answers were read as today's are."""
    (path := tmp_path / "p.json").write_text(
        VERSION_1.read_text().replace('"method": 1', '"method": 3')
    )
    return path


def answer(backend, profile, id_="refund"):
    client = api_client(backend, engine="cpu", profiles=[str(profile)])
    reply = client.post("/v1/systemone", json={"state": "s", "questions": {id_: REFUND}}).json()
    return reply["answers"][id_]["noul"], reply["answers"][id_]["x_certainty"]["accept"]


@pytest.mark.parametrize("id_", ["refund", "renamed"])
def test_a_version_1_profile_applies(current, id_):
    assert answer(ScriptedBackend(lambda *_: (0.9, 0.1)), current, id_) == (
        pytest.approx(0.75),
        True,
    )


def test_an_answer_made_another_way_is_not_accepted(current):
    backend = ScriptedBackend(lambda *_: (0.9, 0.1))
    backend.busy = True
    assert answer(backend, current) == (0.9, False)


def test_a_profile_of_an_earlier_method_opens_and_is_named_as_stale():
    client = api_client(engine="cpu", profiles=[str(VERSION_1)])
    reply = client.post(
        "/v1/systemone", json={"state": "s", "questions": {"refund": REFUND}}
    ).json()
    assert "accept" not in reply["answers"]["refund"]["x_certainty"]
    assert reply["x_warnings"][0].endswith("these have changed: method")


def profile_for(tmp_path, questions, key=None, **settings):
    body = {"state": "s", "questions": questions, "calibrated": False}
    reply = api_client(**settings).post(
        "/v1/systemone", json=body, headers={"Authorization": f"Bearer {key}"}
    )
    profile = json.loads(VERSION_1.read_text()) | {"version": 2, "setup": reply.json()["x_setup"]}
    (tmp_path / "p").write_text(json.dumps(profile))
    return [str(tmp_path / "p")]


@pytest.mark.parametrize(
    ("engine", "settings", "condition", "changed"),
    [
        ("cpu", {}, "yes", None),
        ("cpu", {"cpu": {"dtype": "bfloat16"}}, "yes", "cpu.dtype"),
        ("vllm", {"vllm": {"constrained": True}}, "yes", "vllm.constrained"),
        ("vllm", {"vllm": {"canvas_length": 32}}, "yes", "vllm.canvas_length"),
        ("cpu", {}, "no", "ask_if"),
    ],
)
def test_all_that_shapes_an_answer_makes_a_profile_stale(
    tmp_path, engine, settings, condition, changed
):
    def questions(also):
        return {
            "late": {"type": "noul", "instructions": "Late?"},
            "refund": REFUND | {"ask_if": {"late": ["yes", also]}},
        }

    profiles = profile_for(tmp_path, questions("yes"), engine=engine)
    client = api_client(engine=engine, profiles=profiles, **settings)
    reply = client.post(
        "/v1/systemone", json={"state": "s", "questions": questions(condition)}
    ).json()
    assert [warning.split()[-1] for warning in reply["x_warnings"]] == (
        [changed] if changed else []
    )
    assert ("accept" in reply["answers"]["refund"]["x_certainty"]) == (not changed)


def test_an_id_alone_brings_a_warning_only_for_the_key_that_calibrated(tmp_path, monkeypatch):
    monkeypatch.setenv("JEV_API_KEYS", "one,two")
    client = api_client(profiles=profile_for(tmp_path, {"refund": REFUND}, "one"))
    body = {"state": "s", "questions": {"refund": REFUND | {"instructions": "Money back?"}}}
    replies = (
        client.post("/v1/systemone", json=body, headers={"Authorization": f"Bearer {k}"})
        for k in ("one", "two")
    )
    assert [len(reply.json()["x_warnings"]) for reply in replies] == [1, 0]


def test_a_later_version_stops_the_start(tmp_path):
    (tmp_path / "p").write_text(json.dumps(json.loads(VERSION_1.read_text()) | {"version": 4}))
    with pytest.raises(BadSettings, match=r"args\.profiles.*version"):
        api_client(profiles=[str(tmp_path / "p")])


def test_only_an_engine_loads_a_model_and_no_deployment_loads_the_commands_libraries():
    script = "import sys, deployments.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "tokenizers", "sklearn", "scipy", "matplotlib", "openpyxl"} & set(loaded)
