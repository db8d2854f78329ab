import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.ticket import MOOD, QUESTIONS, REFUND, TEAM, TICKET, distribution, many_options

# Batches of other shapes round differently, and bfloat16 keeps few digits.
NOISE = 0.02


def same(one, other):
    return distribution(one) == pytest.approx(distribution(other), abs=NOISE)


def test_answers_follow_the_ticket(service):
    angry = service.ask(TICKET, QUESTIONS)["answers"]
    happy = service.ask("The login bug is gone and the app works. Thank you!", QUESTIONS)["answers"]
    assert angry["refund"]["noul"] > 0.5 > happy["refund"]["noul"]
    assert (angry["team"]["choice"], happy["team"]["choice"]) == ("billing", "technical")
    assert angry["mood"]["score"] > 1 > happy["mood"]["score"]


def test_the_same_request_gets_the_same_answer(service):
    assert service.ask(TICKET, QUESTIONS) == service.ask(TICKET, QUESTIONS)


def test_a_batch_gets_the_answers_of_its_states_alone(service):
    states = [TICKET, "Thanks, it works.", "What would ten seats cost?", "The app crashes."]
    body = {"states": states, "questions": QUESTIONS, "samples": 2}
    results = service.http.post("/v1/systemone/batch", json=body).json()["results"]
    for state, result in zip(states, results, strict=True):
        alone = service.ask(state, QUESTIONS, samples=2)["answers"]
        assert all(same(result["answers"][id_], alone[id_]) for id_ in QUESTIONS)


def test_renaming_adding_or_reordering_questions_changes_no_answer(service):
    before = service.ask(TICKET, QUESTIONS, samples=3)["answers"]
    changed = {"extra": many_options(4), "happy": MOOD, "sales": TEAM, "say_no": REFUND}
    after = service.ask(TICKET, changed, samples=3)["answers"]
    for old, new in [("mood", "happy"), ("team", "sales"), ("refund", "say_no")]:
        assert same(before[old], after[new])


def test_concurrent_requests_each_get_their_own_answer(service):
    states = [TICKET, "The app crashes.", "What does the pro plan cost? " * 3, "Send my invoice."]

    def ask(state):
        return service.ask(state, {"q": TEAM}, samples=1)["answers"]["q"]

    alone = list(map(ask, states))
    with ThreadPoolExecutor(12) as pool:
        assert all(map(same, pool.map(ask, states * 3), alone * 3))


def test_an_easy_question_takes_one_read_and_an_open_one_more(service):
    colour = {"type": "choice", "criteria": dict.fromkeys(["red", "green", "blue", "yellow"])}
    answers = service.ask(
        "My car is red. I also own a bicycle.",
        {
            "easy": colour | {"instructions": "What colour is the car?"},
            "open": colour | {"instructions": "What colour is the neighbour's front door?"},
        },
    )["answers"]
    easy, open_ = answers["easy"]["x_certainty"], answers["open"]["x_certainty"]
    assert (answers["easy"]["choice"], easy["verdict"], easy["reads"]) == ("red", "confident", 1)
    assert open_["reads"] > 1
    assert open_["stderr"] > 0


def test_no_identical_read_is_made_twice(service):
    pair = TEAM | {"criteria": {"billing": None, "sales": None}}
    answers = service.ask(TICKET, QUESTIONS | {"pair": pair}, samples=8)["answers"]
    reads = {id_: answer["x_certainty"]["reads"] for id_, answer in answers.items()}
    assert reads == {"refund": 4, "team": 6, "mood": 1, "pair": 2}


def test_255_options_give_one_distribution(service):
    question = many_options(254) | {"instructions": "Which animal is the text about?"}
    names = list(question["criteria"])
    question["criteria"] = dict.fromkeys([*names[:200], "dog", *names[200:]])
    answer = service.ask("My dog barks.", {"q": question}, samples=1)["answers"]["q"]
    assert list(answer["probabilities"]) == list(question["criteria"])
    assert math.fsum(distribution(answer)) == pytest.approx(1, abs=1e-9)
    assert answer["choice"] == "dog"


def test_options_that_differ_only_in_case_or_spacing_stay_apart(service):
    names = ["billing", "Billing", "billing ", "sales"]
    reply = service.ask(TICKET, {"q": TEAM | {"criteria": dict.fromkeys(names)}})
    assert list(reply["answers"]["q"]["probabilities"]) == names
    assert "two options look the same" in reply["x_warnings"][0]


def test_a_dependent_question_sees_the_earlier_answer(service):
    def after(name):
        echo = TEAM | {"instructions": "Which team was chosen?", "depends_on": ["a"]}
        reply = service.ask("Hello.", {"a": TEAM | {"criteria": {name: None}}, "b": echo})
        return reply["answers"]["b"]["probabilities"]

    sales, technical = after("sales"), after("technical")
    assert sales["sales"] > technical["sales"] + NOISE
    assert technical["technical"] > sales["technical"] + NOISE


def test_a_json_state_is_read(service):
    question = {
        "type": "choice",
        "instructions": "Which plan is the customer on?",
        "criteria": dict.fromkeys(["free", "pro", "enterprise"]),
    }
    for plan in ("pro", "enterprise"):
        reply = service.ask({"customer": {"name": "Ann", "plan": plan}}, {"q": question})
        assert (reply["answers"]["q"]["choice"], reply["x_warnings"]) == (plan, [])


def test_one_emoji_is_no_cause_for_a_warning(service):
    assert service.ask(f"{TICKET} 😡", {"q": TEAM})["x_warnings"] == []


def test_a_prompt_over_the_limit_is_refused_with_both_numbers(service):
    response = service.post("word " * 5000, {"q": REFUND})
    [fault] = response.json()["detail"]
    assert (response.status_code, fault["loc"]) == (422, ["body", "questions", "q"])
    assert "needs 50" in fault["msg"]
    assert "limit is 2048" in fault["msg"]


@pytest.mark.parametrize(("field", "value"), [("joint", True), ("steps", 2), ("think", 8)])
def test_what_the_cpu_engine_cannot_do_is_named(service, field, value):
    response = service.post(TICKET, QUESTIONS, **{field: value})
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["body", field])


def test_the_encoder_helps_with_languages_many_options_and_long_states(service):
    def answer(state, question, **fields):
        return service.ask(state, {"q": question}, **fields)["answers"]["q"]

    chinese = answer("我被重复扣款了两次，请把发票上的钱退给我。", TEAM)
    assert (chinese["choice"], chinese["x_certainty"]["source"]) == ("billing", "encoder")
    spanish = answer("Me cobraron dos veces y quiero que me devuelvan mi dinero.", REFUND)
    assert spanish["x_certainty"]["verdict"] == "unconfirmed"

    rooms = {f"booking of room {number}": None for number in range(60)}
    many = answer(
        TICKET, {"type": "choice", "criteria": rooms | {"refund of a double charge": None}}
    )
    assert (many["choice"], many["x_certainty"]["shortlist"]) == ("refund of a double charge", 10)

    filler = "The meeting on Tuesday covered the new office's lighting and plants. " * 90
    long = answer(f"{filler}{TICKET} {filler}", REFUND, overflow="select", samples=1)
    assert long["noul"] > 0.5 and any(a <= len(filler) < b for a, b in long["x_passages"])
