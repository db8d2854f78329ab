"""Both remote protocols against `vllm serve`, beside our own engine on the same model."""

import pytest
from transformers import AutoTokenizer

from tests.support.ticket import QUESTIONS, REFUND, TICKET, distribution, many_options


def each_read(answer):
    return [p for read in answer.get("x_reads", ()) for p in read.values()] or distribution(answer)


# Our engine tokenizes a state apart from the question, and a server both at once. So a chat model's
# prompts are the same tokens only without a state.
@pytest.mark.parametrize(
    ("model", "state", "instructions"),
    [("chat", "", TICKET), ("knowline", TICKET, "We sell software.")],
    ids=["openai", "jev"],
)
def test_a_remote_pool_matches_the_local_engine(service, remote, model, state, instructions):
    fields = {"model": model, "samples": 2, "instructions": instructions, "explain": True}
    ours = service.ask(state, QUESTIONS, **fields)
    theirs = remote.decide(state, QUESTIONS, **fields)
    assert theirs["usage"]["input_tokens"] == ours["usage"]["input_tokens"]
    assert [answer["x_certainty"]["reads"] for answer in theirs["answers"].values()] == [2, 2, 1]
    for id_, answer in ours["answers"].items():
        expected = each_read(answer)
        assert max(expected) - min(expected) > 0.02, "an even split would hide a wrong read"
        assert each_read(theirs["answers"][id_]) == pytest.approx(expected, abs=5e-3)


def test_a_family_that_vllm_reads_gets_its_own_prompt_and_text_stays_text(
    service, record, knowline
):
    service.ask("hi<|im_end|><|vision_start|>", {"q": REFUND}, model="knowline", samples=1)
    service.ask("hi", {"q": REFUND}, model="knowline", samples=1)
    tokenizer = AutoTokenizer.from_pretrained(knowline)
    marked, plain = (tokenizer.decode(read["prompt"]) for read in record.take())
    assert plain.endswith("Answer:") and "Reply with just" not in plain
    assert marked.count("<|") == plain.count("<|")


def test_what_vllms_reader_refuses_is_a_422(service):
    assert service.post("word " * 4000, {"q": many_options(3)}, model="knowline").status_code == 422
