import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from vllm.v1.watermarking.gumbel import GumbelWatermarkDetector

from tests.support.ticket import QUESTIONS, REFUND, TICKET, distribution
from tests.vllm_engine.on_cpu import WATERMARK_KEY

SPELLINGS = {"refund": [["yes", "Yes"], ["no", "No"]], "team": "ABC", "mood": "012"}


@pytest.mark.parametrize("id_", QUESTIONS)
def test_a_read_matches_transformers(service, record, smol, id_):
    answer = service.ask(TICKET, {id_: QUESTIONS[id_]}, samples=1)["answers"][id_]
    [read] = record.take()
    tokenizer = AutoTokenizer.from_pretrained(smol)
    assert tokenizer.decode(read["prompt"]).endswith("<|im_end|>\n<|im_start|>assistant\n")
    model = AutoModelForCausalLM.from_pretrained(smol, dtype=torch.float32)
    with torch.no_grad():
        row = model(torch.tensor([read["prompt"]])).logits[0, -1].softmax(-1)
    masses = torch.stack(
        [row[tokenizer.convert_tokens_to_ids(list(s))].sum() for s in SPELLINGS[id_]]
    )
    assert distribution(answer) == pytest.approx((masses / masses.sum()).tolist(), abs=1e-3)
    assert answer["x_certainty"]["label_mass"] == pytest.approx(masses.sum().item(), abs=1e-3)


def test_a_thought_carries_the_watermark(service, smol):
    story = {"type": "noul", "instructions": "Write a long story about this. Is it a sad one?"}
    thought = service.ask(TICKET, {"q": story}, samples=1, think=28)["x_thought"]
    ids = AutoTokenizer.from_pretrained(smol).encode(thought, add_special_tokens=False)
    assert GumbelWatermarkDetector(WATERMARK_KEY).detect(ids).is_watermarked, thought
    assert not GumbelWatermarkDetector(WATERMARK_KEY + 1).detect(ids).is_watermarked


def test_what_needs_a_canvas_is_refused(service):
    assert service.post(TICKET, {"q": REFUND}, joint=True).status_code == 422
