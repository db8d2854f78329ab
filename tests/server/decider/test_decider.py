import asyncio
import base64
import math
import pickle

import pytest

from jev_runtime import Decider
from jev_runtime.core.errors import BadSettings, Excess, InvalidRequest, RequestError, Unavailable
from tests.support.pictures import image_file
from tests.support.scripted import ScriptedBackend, api_client
from tests.support.ticket import REFUND

QUESTIONS = {"q": REFUND}
IMAGE = f"data:image/png;base64,{base64.b64encode(image_file()).decode()}"


def test_an_engine_from_another_package_brings_its_settings_and_its_identity(config):
    with Decider.from_config(config(length={"long": 3})) as decider:
        replies = [decider.decide(state, QUESTIONS, calibrated=False) for state in ("ab", "abc")]
    assert [reply["answers"]["q"]["noul"] for reply in replies] == [0.01, 0.99]
    assert (replies[0]["model"], replies[0]["x_setup"]["long"]) == ("ruler", 3)
    with pytest.raises(BadSettings, match=r"args\.length\.lung: unknown key"):
        Decider.from_config(config(length={"lung": 3}))
    with pytest.raises(Unavailable, match="closed"):
        decider.decide("a", QUESTIONS)


def test_both_forms_work_inside_a_running_loop_as_in_a_notebook(config):
    async def cell():
        with Decider.from_config(config()) as decider:
            return decider.decide("a", QUESTIONS), await decider.adecide("a", QUESTIONS)

    blocking, awaited = asyncio.run(cell())
    assert blocking == awaited
    assert blocking["answers"]["q"]["x_certainty"]["verdict"] == "confident"


def test_the_ingress_user_config_applies(config):
    path = config([{"name": "Ingress", "user_config": {"reads": {"samples": 3}}}])
    with Decider.from_config(path) as decider:
        assert decider.decide("a", QUESTIONS)["answers"]["q"]["x_certainty"]["reads"] == 3


def test_errors_are_typed_carry_their_numbers_and_cross_processes(config):
    with Decider.from_config(config(limits={"questions": 1})) as decider:
        with pytest.raises(InvalidRequest) as caught:
            decider.decide("a", {"a": REFUND, "b": REFUND})
        with pytest.raises(InvalidRequest, match="invalid JSON"):
            decider.decide({"price": math.nan}, QUESTIONS)
        with pytest.raises(RequestError, match="no model 'other'"):
            decider.decide("a", QUESTIONS, model="other")
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == "questions: there are 2, and the limit is 1"
    assert error.excess == Excess(2, 1, "questions")


@pytest.mark.parametrize("engine", [{"engine": "cpu"}, {"vllm": {"autoregressive": True}}])
@pytest.mark.parametrize(("field", "value"), [("joint", True), ("steps", 2), ("images", [IMAGE])])
def test_what_an_engine_cannot_do_never_reaches_its_queue(engine, field, value):
    backend = ScriptedBackend()
    body = {"state": "s", "questions": QUESTIONS, field: value}
    [error] = api_client(backend, **engine).post("/v1/systemone", json=body).json()["detail"]
    assert (error["loc"], backend.rounds) == (["body", field], [])


def test_images_are_not_escalated_to_a_pool_that_cannot_see():
    backend = ScriptedBackend(lambda *_: (0.5, 0.5))
    pools = [{"name": "a", "engine": "vllm", "escalate_to": "b"}, {"name": "b", "engine": "cpu"}]
    body = {"state": "s", "questions": QUESTIONS, "images": [IMAGE]}
    reply = api_client(backend, pools=pools).post("/v1/systemone", json=body).json()
    assert reply["x_warnings"] == ["could not escalate to b: the cpu engine cannot see images"]
    assert {context.pool for context, _ in backend.rounds} == {"a"}
