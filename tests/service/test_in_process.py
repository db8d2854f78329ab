import asyncio
import json
import subprocess
import sys

import pytest

from jev_runtime import Client
from jev_runtime.core.errors import InvalidRequest
from tests.release.recorded import assert_holds
from tests.support.serving import ROOT
from tests.support.ticket import QUESTIONS, TICKET

PROGRAM = """
import json, sys, psutil
from jev_runtime import Decider

with Decider.from_config(sys.argv[1]) as decider:
    reply = decider.decide(*json.load(sys.stdin))
    assert "ray" not in sys.modules and not psutil.Process().children()
print(json.dumps(reply))
"""


def test_a_decider_without_ray_answers_as_the_service_does(service, tmp_path):
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, ROOT / "serve_config.yaml"],
        input=json.dumps([TICKET, QUESTIONS]).encode(),
        cwd=tmp_path,
    )
    local, served = json.loads(printed), Client(service.url).decide(TICKET, QUESTIONS)
    assert_holds(local, served, tolerance=0.03)
    assert_holds(served, local, tolerance=0.03)
    assert local["answers"]["refund"]["x_certainty"]["reads"] > 1


def test_the_client_raises_what_a_decider_would(service):
    with pytest.raises(InvalidRequest) as caught:
        asyncio.run(Client(service.url).adecide("word " * 3000, QUESTIONS))
    assert caught.value.fields[0].location == ("questions", "refund")
    assert (caught.value.excess.limit, caught.value.excess.unit) == (2048, "tokens")
