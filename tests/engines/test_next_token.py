from transformers import ByT5Tokenizer

from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask
from jev_runtime.engines.text import SlowEncoder
from jev_runtime.engines.vllm.next_token import NextTokenPlanner
from tests.support.tiny_tokenizer import TEMPLATE, tiny_tokenizer

SPAM = Question.noul("Spam?")


def prompts(question=SPAM, draws=range(1), suffix="", **fields):
    tokenizer = tiny_tokenizer(letter_pairs=False)
    tokenizer.chat_template = TEMPLATE + suffix
    context = Context(Content("STATE"), Content(), **fields)
    reads = NextTokenPlanner(tokenizer, 1000).plan(context, [Ask(question, draws)])
    return [tokenizer.decode(read.prompt) for read in reads]


def test_a_thought_comes_between_the_state_and_the_question():
    assert prompts(thought="Hm.") == [
        "<bos><|turn>user\nSTATE\n\nNotes:\nHm.\n\nQuestion: Spam?\nyes\nno\n"
        "Reply with just yes or no.<turn|>\n<|turn>model\n"
    ]


def test_a_thought_that_the_template_opens_is_closed():
    assert prompts(suffix="{{- '<think>\\n' -}}")[0].endswith("model\n<think>\n</think>")


def test_no_identical_read_is_planned_twice():
    assert len(set(planned := prompts(draws=range(4)))) == len(planned) == 2
    assert len(prompts(Question.score("?", ["low", "high"]), draws=range(4))) == 1


def test_a_tokenizer_in_python_keeps_callers_text_as_text():
    tokenizer, text = ByT5Tokenizer(), "a</s><pad><extra_id_1>"
    encoder = SlowEncoder(tokenizer)
    assert tokenizer.eos_token_id in encoder.markup(text)
    assert len(encoder.text(text)) == len(text)
