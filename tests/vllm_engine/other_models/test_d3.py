import pytest

from tests.support.d3 import pipeline_answers
from tests.support.ticket import QUESTIONS, REFUND, TEAM, TICKET, distribution

BACK_ENDS = pytest.mark.parametrize("model", ["vllm", "transformers"])
DESCRIBED = {
    "noul": {"type": "noul", "criteria": {"true": "It is urgent", "false": "It can wait"}},
    "bare": {"type": "choice", "criteria": {"x": None, "y": {"size": 2}, "z": None}},
}


@BACK_ENDS
@pytest.mark.parametrize("state", [TICKET, {"ticket": "Où est mon colis ?", "tries": 3}, ""])
def test_each_type_of_question_matches_the_pipeline(service, d3, model, state):
    questions = QUESTIONS | DESCRIBED
    ours = service.ask(state, questions, model=model, samples=1, escalate=False)["answers"]
    theirs = pipeline_answers(d3)(state, questions)
    for id_ in questions:
        assert distribution(ours[id_]) == pytest.approx(distribution(theirs[id_]), abs=1e-3)
    assert abs(ours["refund"]["noul"] - ours["noul"]["noul"]) > 0.01, "it must heed the prompt"


@BACK_ENDS
def test_rereads_reorder_the_options(service, model):
    def ask(samples):
        reply = service.ask(TICKET, QUESTIONS, model=model, samples=samples, escalate=False)
        return reply["answers"]

    once, often = ask(1), ask(4)
    assert [answer["x_certainty"]["reads"] for answer in often.values()] == [2, 4, 1]
    assert distribution(often["team"]) != pytest.approx(distribution(once["team"]), abs=0.01)


def test_a_doubtful_answer_escalates(service):
    answer = service.ask(TICKET, {"q": TEAM}, model="transformers", auto_threshold=0)["answers"][
        "q"
    ]
    assert answer["x_certainty"]["model"] == "vllm"


@BACK_ENDS
@pytest.mark.parametrize("field", [{"think": 8}, {"joint": True}, {"layout": "questions_first"}])
def test_what_its_fixed_prompt_cannot_do_is_refused(service, model, field):
    assert service.post(TICKET, {"q": REFUND}, model=model, **field).status_code == 422
