import pytest

from jev_runtime.core.errors import CannotRead
from tests.support.scripted import ScriptedBackend, api_client, sure_of_first
from tests.support.ticket import MOOD, QUESTIONS, REFUND, TEAM


def post(questions, backend=None, **fields):
    body = {"state": "s", "questions": questions, **fields}
    return api_client(backend).post("/v1/systemone", json=body)


def test_a_question_is_asked_after_its_dependencies_and_sees_their_answers():
    backend = ScriptedBackend()
    questions = {"refund": REFUND | {"depends_on": ["id_b", "id_a"]}, "id_a": TEAM, "id_b": MOOD}
    assert list(post(questions, backend).json()["answers"]) == list(questions)
    [(_, first), (_, [last])] = backend.rounds
    assert [ask.question.kind for ask in first] == ["choice", "score"]
    assert last.question.given.text == (
        "How does the customer feel? happy\n"
        "Which team should handle this ticket? technical (bugs, outages)"
    )


@pytest.mark.parametrize(
    ("condition", "asked"),
    [
        ({"refund": ["yes"]}, True),
        ({"refund": [True]}, True),
        ({"refund": [False]}, False),
        ({"team": ["sales", "technical"]}, True),
        ({"mood": [0]}, True),
        ({"mood": ["upset", "1"]}, False),
        ({"mood": ["happy"], "team": ["billing"]}, False),
    ],
)
def test_ask_if(condition, asked):
    reply = post(QUESTIONS | {"q": REFUND | {"ask_if": condition}}).json()
    assert ("q" in reply["answers"], reply["x_skipped"]) == (asked, [] if asked else ["q"])


def test_a_skipped_question_meets_no_condition_but_holds_up_nothing():
    reply = post(
        {
            "a": REFUND,
            "b": TEAM | {"ask_if": {"a": ["no"]}},
            "c": MOOD | {"ask_if": {"b": list(TEAM["criteria"])}},
            "d": MOOD | {"depends_on": ["b"]},
        }
    ).json()
    assert (list(reply["answers"]), reply["x_skipped"]) == (["a", "d"], ["b", "c"])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"depends_on": ["q"]}, "wait on each other"),
        ({"ask_if": {"next": ["yes"]}}, "wait on each other"),
        ({"depends_on": ["nobody"]}, "'nobody' is not a question"),
        ({"ask_if": {"team": ["Billing"]}}, "'Billing' is not one of"),
        ({"ask_if": {"team": []}}, "at least 1"),
    ],
)
def test_bad_links_are_refused_before_any_read(fields, message):
    backend = ScriptedBackend()
    questions = {"q": REFUND | fields, "next": REFUND | {"depends_on": ["q"]}, "team": TEAM}
    response = post(questions, backend)
    assert (response.status_code, backend.rounds) == (422, [])
    assert message in response.text


def test_a_refusal_names_a_dependent_question_too():
    def script(question, draw):
        if question.given:
            raise CannotRead("too long", question)
        return sure_of_first(question, draw)

    response = post({"a": REFUND, "b": TEAM | {"depends_on": ["a"]}}, ScriptedBackend(script))
    assert response.json()["detail"][0]["loc"] == ["body", "questions", "b"]


def test_all_reads_follow_one_thought():
    backend = ScriptedBackend(lambda question, draw: (0.5, 0.5))
    reply = post({"a": REFUND, "b": REFUND | {"depends_on": ["a"]}}, backend, think=5).json()
    assert len(backend.rounds) > 2
    assert {context.thought for context, _ in backend.rounds} == {reply["x_thought"]} == {"about 2"}
