import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.engines.precision import choose_dtype
from jev_runtime.engines.t5.prompt import NOUL_WORDINGS, T5Prompter, Wording
from jev_runtime.engines.t5.settings import CpuSettings
from jev_runtime.engines.t5.text import readable
from jev_runtime.engines.text import FastEncoder

TOKENIZER = AutoTokenizer.from_pretrained("google/flan-t5-base")
ENCODER = FastEncoder(TOKENIZER)
PROMPTER = T5Prompter(ENCODER, TOKENIZER.eos_token_id)


def prompt(question, wording, layout="state_first"):
    context = Context(Content("My card broke."), Content("Be fair."), layout)
    return PROMPTER.prompt(PROMPTER.tokenize(context, [question])[0], wording).tokens


def test_a_prompt_joined_from_pieces_is_the_tokenized_text():
    question = Question.choice("Which team?", {"card_issues": "lost cards", "sales": None})
    asked = "Question: Which team?\nOptions:\n(A) sales\n(B) card issues: lost cards"
    assert prompt(question, Wording((1, 0))) == TOKENIZER.encode(
        f"Be fair.\nText: My card broke.\n{asked}\nAnswer:"
    )
    assert prompt(question, Wording((1, 0)), "questions_first") == TOKENIZER.encode(
        f"Be fair.\n{asked}\nText: My card broke.\nAnswer:"
    )


@pytest.mark.parametrize("question", [Question.noul("Lost?"), Question.noul(None, "lost", "kept")])
def test_every_yes_no_draw_is_a_different_prompt(question):
    assert len({tuple(prompt(question, w)) for w in NOUL_WORDINGS}) == len(NOUL_WORDINGS)


def test_json_is_rendered_in_tokens_that_the_model_has():
    state = {"user": {"name": "Zoë", "vip": True}, "tags": ["a", "b"], "rule": "age < 18"}
    text = readable(Content.of(state))
    assert " ".join(text.split()) == (
        "user: (name: Zoë; vip: true); tags: (a, b); rule: age less than 18"
    )
    assert TOKENIZER.unk_token_id not in ENCODER.text(text.replace("ë", "e"))


@given(st.lists(st.sampled_from(["</s>", "<pad>", "<extra_id_0>", "＜/s＞", "<", "s>", " ", "a"])))
def test_callers_text_never_becomes_a_control_token(pieces):
    control = set(TOKENIZER.all_special_ids) - {TOKENIZER.unk_token_id}
    assert not control & set(ENCODER.text("".join(pieces)))


@pytest.mark.parametrize(
    ("text", "is_readable"),
    [
        ("Thanks, that fixed it 👍", True),
        ("ok 👍", True),
        ("Grüße aus Köln, die Überweisung fehlt.", True),
        ("¿Dónde está mi pedido? Lo compré el día del año nuevo.", True),
        ("Please send the invoice again, it never arrived at our office. Regards, 王伟", True),
        ("", True),
        ("С меня дважды списали деньги, верните их, пожалуйста.", False),
        ("Где мой заказ?", False),
        ("我被重复扣款了，请退款。", False),
        ("order 4471: 我被重复扣款了，请退款。", False),
        ("👍", False),
    ],
)
def test_what_the_model_can_read(text, is_readable):
    assert (ENCODER.unknown_share(text) <= CpuSettings().max_unknown_share) == is_readable


@pytest.mark.parametrize(
    ("native", "x86", "dtype"),
    [(True, True, torch.bfloat16), (False, True, torch.int8), (False, False, torch.float32)],
)
def test_bfloat16_only_where_the_processor_has_it(monkeypatch, native, x86, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx2_supported", lambda: x86)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert choose_dtype("auto") == dtype
