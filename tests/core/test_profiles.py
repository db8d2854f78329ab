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


def answer(backend, id_="refund"):
    client = api_client(backend, engine="cpu", profiles=[str(VERSION_1)])
    reply = client.post("/v1/systemone", json={"state": "s", "questions": {id_: REFUND}}).json()
    return reply["answers"][id_]["noul"], reply["answers"][id_]["x_certainty"]["accept"]


@pytest.mark.parametrize("id_", ["refund", "renamed"])
def test_a_version_1_profile_applies(id_):
    assert answer(ScriptedBackend(lambda *_: (0.9, 0.1)), id_) == (pytest.approx(0.75), True)


def test_an_answer_made_another_way_is_not_accepted():
    backend = ScriptedBackend(lambda *_: (0.9, 0.1))
    backend.busy = True
    assert answer(backend) == (0.9, False)


def test_a_later_version_stops_the_start(tmp_path):
    (tmp_path / "p").write_text(json.dumps(json.loads(VERSION_1.read_text()) | {"version": 2}))
    with pytest.raises(BadSettings, match=r"args\.profiles.*version"):
        api_client(profiles=[str(tmp_path / "p")])


def test_only_an_engine_loads_a_model_and_no_deployment_loads_the_commands_libraries():
    script = "import sys, deployments.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "tokenizers", "sklearn", "scipy", "matplotlib", "openpyxl"} & set(loaded)
