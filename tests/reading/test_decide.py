import asyncio

import pytest

from jev_runtime.core.errors import Unavailable
from jev_runtime.core.query import Query
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.reading.decide import decide
from tests.support.scripted import ScriptedBackend, policy

EASY, LEANING, TORN = map(Question.noul, ("easy", "leaning", "torn"))


def script(question, draw):
    yes = {EASY: 0.99, LEANING: (0.85, 0.95, 0.97, 0.9)[draw], TORN: (0.3, 0.7)[draw % 2]}[question]
    return (yes, 1 - yes)


def run(backend, questions, **settings):
    query = Query(Context(Content("state"), Content()), questions, policy(**settings))
    return asyncio.run(decide(query, backend, 60))


def asked(backend):
    return [[(ask.question, list(ask.draws)) for ask in asks] for _, asks in backend.rounds]


def test_sure_questions_never_reach_the_coordinator():
    backend = ScriptedBackend(script)
    run(backend, {"a": EASY})
    assert asked(backend) == [[(EASY, [0])]]
    assert backend.reread == []


def test_each_round_is_one_call_with_only_the_unsettled_questions():
    backend = ScriptedBackend(script)
    decision = run(backend, {"a": EASY, "b": LEANING, "c": TORN})
    assert asked(backend) == [
        [(EASY, [0]), (LEANING, [0]), (TORN, [0])],
        [(LEANING, [1]), (TORN, [1])],
        [(LEANING, [2]), (TORN, [2])],
        [(TORN, [3])],
    ]
    verdicts = {id_: answer.certainty.verdict for id_, answer in decision.answers.items()}
    assert verdicts == {"a": "confident", "b": "confirmed", "c": "disputed"}
    assert decision.usage.input_tokens == 80


def test_a_fixed_number_of_samples_is_one_call():
    backend = ScriptedBackend(script)
    decision = run(backend, {"a": EASY}, samples=3)
    assert asked(backend) == [[(EASY, [0, 1, 2])]]
    assert decision.answers["a"].certainty.reads == 3


def test_a_question_asked_twice_is_read_once():
    backend = ScriptedBackend(script)
    decision = run(backend, {"a": EASY, "b": EASY})
    assert asked(backend) == [[(EASY, [0])]]
    assert decision.answers["a"] == decision.answers["b"]


def test_without_the_coordinator_first_reads_are_answered_as_unconfirmed():
    backend = ScriptedBackend(script)
    backend.coordinator_up = False
    answers = run(backend, {"a": EASY, "b": LEANING}).answers
    assert answers["a"].certainty.verdict == "confident"
    assert (answers["b"].certainty.verdict, answers["b"].certainty.reason) == (
        "unconfirmed",
        "failed",
    )


def test_a_failed_reread_keeps_the_reads_made_so_far():
    def failing(question, draw):
        if draw == 3:
            raise Unavailable("gone")
        return script(question, draw)

    answers = run(ScriptedBackend(failing), {"b": LEANING, "c": TORN}).answers
    assert answers["b"].certainty.verdict == "confirmed"
    assert (answers["c"].certainty.reads, answers["c"].certainty.reason) == (3, "failed")
    assert answers["c"].probabilities == pytest.approx((1.3 / 3, 1.7 / 3))
