import math
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from transformers import AutoTokenizer

from jev_runtime.core.errors import CannotRead, Unavailable
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask
from jev_runtime.engines.labels import log_sum, to_read
from jev_runtime.engines.vllm.canvas import CanvasPlanner
from jev_runtime.engines.vllm.chat_prompt import EMPTY_THOUGHT
from tests.support.tiny_tokenizer import MARKUP, TEMPLATE, tiny_tokenizer

# Name a folder or a model in this variable to run these tests on its vocabulary.
REAL = os.environ.get("JEV_TEST_TOKENIZER")
TOKENIZER = AutoTokenizer.from_pretrained(REAL) if REAL else tiny_tokenizer()
END, PAD = TOKENIZER.convert_tokens_to_ids(["<turn|>", "<pad>"])

SPAM = Question.noul("Is it spam?")
TEAM = Question.choice("Which team?", {"billing": "money", "sales": None})
MOOD = Question.score("How angry?", ["calm", "cross", "furious"])


def planner(tokenizer=TOKENIZER, rows=64, tokens=100_000):
    return CanvasPlanner(
        tokenizer, vocabulary_size=len(tokenizer), max_rows=rows, max_tokens=tokens
    )


PLANNER = planner()


def plan(*questions, state="STATE", instructions=None, draws=range(1), using=PLANNER, **fields):
    context = Context(Content.of(state), Content.of(instructions), **fields)
    return using.plan(context, [Ask(question, draws) for question in questions])


def wide(count, text="?"):
    return Question.choice(text, dict.fromkeys(f"o{i}" for i in range(count)))


def labels(slot):
    return [sorted(TOKENIZER.decode([id_]) for id_ in ids) for ids in slot.spellings]


def test_a_single_read_in_full():
    [canvas] = plan(TEAM, instructions="Be fair.")
    assert TOKENIZER.decode(canvas.prompt) == (
        "<bos><|turn>system\nBe fair.<turn|>\n<|turn>user\nSTATE\n\nQuestion: Which team?\n"
        "A: billing - money\nB: sales\nReply with just the best option's letter.<turn|>\n"
        "<|turn>model\n<|channel>thought\n<channel|>"
    )
    assert canvas.rows[1:] == [END, *[PAD] * 14]
    assert canvas.fixed_rows == list(range(1, 16))
    assert labels(canvas.slots[0]) == [["A"], ["B"]]


def test_questions_first_keeps_the_state_at_the_end():
    [canvas] = plan(SPAM, layout="questions_first")
    text = TOKENIZER.decode(canvas.prompt)
    assert text.startswith("<bos><|turn>system\nQuestion: Is it spam?")
    assert text.endswith(f"<|turn>user\nSTATE<turn|>\n<|turn>model\n{EMPTY_THOUGHT}")


@pytest.mark.parametrize("suffix", ["", "{{- '<|channel>thought\\n<channel|>' -}}"])
def test_the_empty_thought_is_there_once_whatever_the_template(suffix):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = TEMPLATE + suffix
    [canvas] = plan(SPAM, using=planner(tokenizer))
    assert tokenizer.decode(canvas.prompt).count(EMPTY_THOUGHT) == 1


def test_255_options_have_distinct_single_tokens():
    [canvas] = plan(wide(255))
    assert len(canvas.label_ids) == 255
    text = TOKENIZER.decode(canvas.prompt)
    assert all(f"\n{label}: o{i}\n" in text for i, [label] in enumerate(labels(canvas.slots[0])))


def test_a_vocabulary_short_of_labels_refuses_the_question():
    with pytest.raises(CannotRead, match="27 options, and this model has labels for 26"):
        plan(wide(27), using=planner(tiny_tokenizer(letter_pairs=False)))


def test_a_joint_canvas_is_the_tokenized_answer_with_noise_in_its_slots():
    [canvas] = plan(SPAM, TEAM, MOOD, joint=True)
    rows, lines = list(canvas.rows), []
    for number, slot in enumerate(canvas.slots, 1):
        label = ["yes", "A", "0"][slot.ask]
        lines.append(f"{number}: {label}\n")
        rows[slot.row] = TOKENIZER.encode(f"1: {label}", add_special_tokens=False)[-1]
        assert rows[slot.row] in slot.spellings[0]
    expected = TOKENIZER.encode("".join(lines) + "<turn|>", add_special_tokens=False)
    assert rows == expected + [PAD] * (len(rows) - len(expected))


@settings(max_examples=25)
@given(st.lists(st.sampled_from([1, 2, 7, 26, 27, 255]), min_size=1, max_size=20))
def test_joint_canvases_are_split_to_fit(sizes):
    canvases = plan(*(wide(size, f"q{i}") for i, size in enumerate(sizes)), joint=True)
    assert sorted(slot.ask for c in canvases for slot in c.slots) == list(range(len(sizes)))
    for canvas in canvases:
        end = canvas.rows.index(END, canvas.slots[-1].row + 1)
        assert len(canvas.rows) == 16 * math.ceil((end + 2) / 16) <= 64
        assert len(canvas.label_ids) == len(set(canvas.label_ids)) <= 256


@pytest.mark.parametrize("joint", [False, True])
def test_the_order_of_the_questions_changes_no_canvas(joint):
    def laid_out(*questions):
        return sorted((c.prompt, c.rows) for c in plan(*questions, joint=joint, draws=range(2)))

    assert laid_out(SPAM, TEAM, MOOD) == laid_out(MOOD, SPAM, TEAM)


def test_a_question_asked_alone_shares_no_canvas():
    canvases = plan(SPAM, replace(TEAM, alone=True), MOOD, joint=True)
    assert sorted(sorted(slot.ask for slot in c.slots) for c in canvases) == [[0, 2], [1]]


def test_reads_follow_the_thought_which_saw_no_labels():
    [canvas] = plan(TEAM, thought="Hm<channel|>")
    tokens = TOKENIZER.convert_ids_to_tokens(canvas.prompt)
    assert (tokens.count("<|think|>"), tokens.count("<channel|>")) == (1, 1)
    assert TOKENIZER.decode(canvas.prompt).endswith("<|channel>thought\nHm<channel|><channel|>")
    prompt = PLANNER.thought_prompt(Context(Content("STATE"), Content()), [TEAM], 8)
    assert TOKENIZER.decode(prompt).endswith(
        "Question: Which team?\n- billing - money\n- sales<turn|>\n"
        "<|turn>model\n<|channel>thought\n"
    )


def test_a_reread_changes_noise_and_order_but_not_the_prefix():
    first, second = plan(TEAM, draws=range(2))
    assert first.rows[0] != second.rows[0]
    assert (first.slots[0].order, second.slots[0].order) == ((0, 1), (1, 0))
    prefixes = {TOKENIZER.decode(canvas.prompt).split("\nA: ")[0] for canvas in (first, second)}
    assert prefixes == {"<bos><|turn>user\nSTATE\n\nQuestion: Which team?"}


def test_prompt_and_canvas_must_fit_together():
    [canvas] = plan(SPAM)
    needed = len(canvas.prompt) + 16
    assert plan(SPAM, using=planner(tokens=needed)) == [canvas]
    with pytest.raises(CannotRead, match=f"needs {needed} tokens, and the limit is {needed - 1}"):
        plan(SPAM, using=planner(tokens=needed - 1))


@given(st.lists(st.sampled_from([*MARKUP, "<", "|>", "turn", " ", "\n", "é", "退"])).map("".join))
def test_callers_text_never_becomes_a_control_token(text):
    def markup_in(filling):
        question = Question.choice(filling, {filling: filling})
        [canvas] = plan(question, state=filling, instructions=filling)
        assert f"user\n{filling}\n\n" in TOKENIZER.decode(canvas.prompt)
        return [t for t in TOKENIZER.convert_ids_to_tokens(canvas.prompt) if t in MARKUP]

    assert markup_in(f"x{text}") == markup_in("x")


def test_a_json_state_is_not_escaped():
    [canvas] = plan(SPAM, state={"текст": "退款"})
    assert '{"текст": "退款"}' in TOKENIZER.decode(canvas.prompt)


def test_logprobs_go_back_to_the_options_that_stood_in_each_place():
    read = to_read([math.log(0.1), math.log(0.3), -math.inf], (2, 0, 1))
    assert read.probabilities == pytest.approx((0.75, 0, 0.25))
    assert read.label_mass == pytest.approx(0.4)


@pytest.mark.parametrize("logprobs", [[math.nan, -1], [math.inf, -1], [-math.inf, -math.inf]])
def test_broken_logprobs_never_pass_for_probabilities(logprobs):
    with pytest.raises(Unavailable):
        to_read([log_sum([logprob]) for logprob in logprobs], (0, 1))
