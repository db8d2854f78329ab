import random

import pytest

from jev_runtime.core.errors import BadSettings, CannotRead, Overloaded, Unavailable
from jev_runtime.core.reads import Read, ReadSet
from jev_runtime.reading.escalation import Budget
from jev_runtime.reading.resampling import conclude
from jev_runtime.settings.application import Settings
from tests.support.scripted import ScriptedBackend, api_client, policy

QUESTIONS = {id_: {"type": "noul", "instructions": id_} for id_ in ("easy", "leaning", "torn")}


def pool(name, escalate_to=None, **keys):
    return {"name": name, "engine": "cpu", "escalate_to": escalate_to, **keys}


class Cascade(ScriptedBackend):
    """Only the pool named `large` is sure of everything."""

    error = None

    async def read(self, context, asks):
        if context.pool == "large" and self.error:
            raise self.error
        shares = {"easy": 0.99, "leaning": 0.85, "torn": 0.5}

        def script(question, draw):
            yes = 0.01 if context.pool == "large" else shares[question.instructions.text]
            return (yes, 1 - yes)

        self.script = script
        return await super().read(context, asks)


def post(pools, backend=None, **fields):
    client = api_client(backend or Cascade(), pools=pools)
    return client.post("/v1/systemone", json={"state": "s", "questions": QUESTIONS, **fields})


def models(response):
    return [answer["x_certainty"].get("model") for answer in response.json()["answers"].values()]


@pytest.mark.parametrize(
    ("escalation", "fields", "expected"),
    [
        ({}, {}, [None, None, "large"]),
        ({"reread_first": False}, {}, [None, "large", "large"]),
        ({"reread_first": False, "budget": 0.3}, {}, [None, None, "large"]),
        ({"budget": 0}, {}, [None] * 3),
        ({}, {"escalate": False}, [None] * 3),
    ],
)
def test_what_escalates(escalation, fields, expected):
    response = post([pool("small", "large", escalation=escalation), pool("large")], **fields)
    assert models(response) == expected
    assert response.json()["answers"]["torn"]["noul"] == (0.01 if expected[2] else 0.5)


def test_what_is_still_doubtful_climbs_further():
    assert models(post([pool("small", "mid"), pool("mid", "large"), pool("large")]))[2] == "large"


@pytest.mark.parametrize(
    "error", [Unavailable("cold"), Overloaded("full"), CannotRead("long", "x")]
)
def test_the_first_answer_stands_if_the_stronger_pool_gives_none(error):
    backend = Cascade()
    backend.error = error
    pools = [pool("small", "large", escalation={"reread_first": False}), pool("large")]
    reply = post(pools, backend).json()
    verdicts = [answer["x_certainty"]["verdict"] for answer in reply["answers"].values()]
    assert verdicts == ["confident", "confirmed", "disputed"]
    assert reply["x_warnings"] == [f"could not escalate to large: {error.args[0]}"]


def test_an_answer_that_was_shed_does_not_load_the_costlier_pool():
    backend = Cascade()
    backend.busy = True
    assert models(post([pool("small", "large"), pool("large")], backend)) == [None] * 3
    assert {context.pool for context, _ in backend.rounds} == {"small"}


def test_a_whole_budget_takes_every_doubtful_answer_of_a_large_request():
    answers = [
        conclude(ReadSet((Read((0.5 + n / 1000, 0.5 - n / 1000), 1),)), policy(samples=1))
        for n in reversed(range(250))
    ]
    assert len(Budget(1.0).choose(answers)) == 250


@pytest.mark.parametrize("state", ["", " \n", "?! …", "🙂", {}, {"text": ""}, [None, {"a": "-"}]])
def test_a_state_that_says_nothing_is_unconfirmed_and_read_only_once(state):
    backend = Cascade()
    reply = post([pool("small", "large"), pool("large")], backend, state=state).json()
    assert {answer["x_certainty"]["verdict"] for answer in reply["answers"].values()} == {
        "unconfirmed"
    }
    assert (len(backend.rounds), "no words" in reply["x_warnings"][0]) == (1, True)


@pytest.mark.parametrize("state", ["0", "字", {"paid": False}, [0]])
def test_the_least_state_that_says_something_can_be_trusted(state):
    reply = post([pool("small")], state=state).json()
    assert reply["answers"]["easy"]["x_certainty"]["verdict"] == "confident"


def test_model_picks_a_pool_by_name_or_alias():
    pools = [pool("small"), pool("large", aliases=["jev-big*"])]
    asked = [None, "jev-latest", "large", "jev-big-2"]
    assert [post(pools, model=m).json()["model"] for m in asked] == ["small"] * 2 + ["large"] * 2
    listed = api_client(pools=pools).get("/v1/models").json()["data"]
    assert [model["id"] for model in listed] == ["small", "large"]


def test_a_budget_holds_and_goes_to_the_most_doubtful():
    rng, budget, chosen = random.Random(1), Budget(0.25), []
    for _ in range(2000):
        top = rng.uniform(0.5, 0.9)
        if budget.choose([conclude(ReadSet((Read((top, 1 - top), 1),)), policy(samples=1))]):
            chosen.append(top)
    assert 450 <= len(chosen) <= 501
    assert sum(chosen) / len(chosen) < 0.57


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"pools": [pool("a", "b"), pool("b", "c"), pool("c", "b")]}, "cycle: a -> b -> c -> b"),
        ({"pools": [pool("a", "a")]}, "cycle: a -> a"),
        ({"pools": [pool("a", "b")]}, "'b', which is no pool"),
        ({"pools": [pool("a"), pool("a")]}, "same name"),
        ({"pools": [pool("a")], "model": "m"}, "`model` belongs in each pool"),
        ({"pools": [pool("a", escalation={"budget": 1})]}, "no effect without escalate_to"),
    ],
)
def test_bad_pools_stop_the_start(args, message):
    with pytest.raises(BadSettings, match=message):
        Settings.parse(args)
