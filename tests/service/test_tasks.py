"""A task with the real encoder and the real pool."""

import json

import openai
import pytest
from click.testing import CliRunner
from typesafe_sdk import Choice, TypeSafeClient

from jev_runtime import Client, Decider
from jev_runtime.cli.main import main
from tests.support.serving import KEY, ROOT
from tests.support.ticket import REFUND

PARCEL = "The courier still has not brought my package."
TEAMS = ["account", "billing", "shipping", "technical"]


@pytest.fixture(scope="module")
def taught(keyed_service):
    file = ROOT / "examples/tickets.csv"
    line = f"learn {file} --task tickets --text-column text --label team=true_team"
    result = CliRunner(env={"JEV_URL": keyed_service.url, "JEV_API_KEY": KEY}).invoke(main, line)
    assert result.exit_code == 0, result.output
    return keyed_service


def test_the_head_knows_its_tickets_in_any_language_and_knows_what_is_no_ticket(taught):
    def ask(state):
        answer = Client(taught.url, KEY).decide(state, task="tickets")["answers"]["team"]
        assert answer["x_certainty"]["source"] == "learned"
        return answer["choice"], answer["x_certainty"].get("reason")

    assert ask(PARCEL) == ("shipping", None)
    assert ask("Olvidé mi contraseña y no puedo iniciar sesión.")[0] == "account"
    assert ask("Photosynthesis turns sunlight into sugar in leaves.")[1] == "unfamiliar"
    assert ask(f"{PARCEL} " * 400)[0] == "shipping"


def test_typesafe_sdk_changes_only_the_model(taught):
    team = Choice(instructions="Which team?", criteria=dict.fromkeys(TEAMS[::-1]))
    with TypeSafeClient(base_url=taught.url, api_key=KEY) as client:
        reply = client.system_one(PARCEL, {"team": team}, model="task:tickets")
    source = reply.raw_http_response.json()["answers"]["team"]["x_certainty"]["source"]
    assert (reply.answers["team"].choice, source) == ("shipping", "learned")


def test_openai_needs_only_the_model(taught):
    client = openai.OpenAI(
        base_url=f"{taught.url}/v1", api_key=KEY, _strict_response_validation=True
    )
    [answer] = client.decisions.create(model="task:tickets", input=PARCEL, questions=[]).answers
    assert (answer.name, answer.choice, answer.x_certainty["source"]) == (
        "team",
        "shipping",
        "learned",
    )
    chat = client.chat.completions.create(
        model="task:tickets", messages=[{"role": "user", "content": PARCEL}]
    )
    assert json.loads(chat.choices[0].message.content)["answers"]["team"]["choice"] == "shipping"


def test_a_decider_serves_the_task_from_the_same_store(taught, monkeypatch):
    monkeypatch.setenv("JEV_STORE", taught.store)
    with Decider.from_config(taught.config_file, api_key=KEY) as decider:
        local = decider.decide(PARCEL, task="tickets")
    served = Client(taught.url, KEY).decide(PARCEL, task="tickets")
    assert local["model"] == served["model"] == "task:tickets@1"
    probabilities = served["answers"]["team"]["probabilities"]
    assert local["answers"]["team"]["probabilities"] == pytest.approx(probabilities, abs=1e-4)


def test_a_recorded_decision_is_corrected_through_the_real_service(keyed_service):
    http = keyed_service.http
    assert http.put("/v1/tasks/kept", json={"questions": {"q": REFUND}, "record": True}).is_success
    id_ = keyed_service.ask(PARCEL, None, model="task:kept")["x_decision_id"]
    assert http.post("/v1/feedback", json={"decision_id": id_, "labels": {"q": False}}).is_success
    [found] = http.get("/v1/tasks/kept/decisions").json()["decisions"]
    assert (found["state"], found["labels"]) == (PARCEL, {"q": "no"})
