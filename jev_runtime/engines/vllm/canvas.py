"""Lays a round's questions out as prompts and seeded canvases. Needs a tokenizer, not vLLM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from jev_runtime.core.errors import CannotRead
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import MAX_LOGPROB_IDS, Ask, RawAsk
from jev_runtime.engines.chat_questions import question_block
from jev_runtime.engines.contract import check_fit
from jev_runtime.engines.draws import noise_token, option_order, question_seed, state_seed
from jev_runtime.engines.text import text_encoder
from jev_runtime.engines.vllm.chat_frame import ChatFrame
from jev_runtime.engines.vllm.chat_labels import Labels, Slot
from jev_runtime.engines.vllm.chat_prompt import (
    EMPTY_THOUGHT,
    END_OF_TURN,
    JOINT_REPLY,
    GemmaPrompter,
    Prompter,
)
from jev_runtime.engines.vllm.pictures import Picture, PictureEncoder

WIDTH_STEP = 16


@dataclass(frozen=True, slots=True)
class Canvas:
    prompt: list[int]
    rows: list[int]
    slots: tuple[Slot, ...]

    @property
    def label_ids(self) -> list[int]:
        """Without repeats, which would distort a constrained read."""
        return sorted({id_ for slot in self.slots for id_ in slot.token_ids})

    @property
    def fixed_rows(self) -> list[int]:
        return sorted(set(range(len(self.rows))) - {slot.row for slot in self.slots})


@dataclass(frozen=True, slots=True)
class _Draw:
    ask: int
    question: Question
    seed: bytes
    number: int


@dataclass(frozen=True, slots=True)
class _Draft:
    """A canvas so far: the prompt's paragraphs, and the rows of the answer."""

    blocks: tuple[list[int], ...] = ()
    rows: tuple[int, ...] = ()
    slots: tuple[Slot, ...] = ()


class CanvasPlanner:
    def __init__(
        self, tokenizer: Any, *, vocabulary_size: int, max_rows: int, max_tokens: int
    ) -> None:
        self._encoder = text_encoder(tokenizer)
        end = self._encoder.markup(END_OF_TURN)
        if len(end) != 1 or tokenizer.pad_token_id is None:
            raise ValueError(f"the model's tokenizer lacks {END_OF_TURN} or a pad token")
        self._end, self._pad = end[0], tokenizer.pad_token_id
        self._frame = ChatFrame(tokenizer, self._encoder)
        self._labels = Labels(self._encoder, EMPTY_THOUGHT, END_OF_TURN, on_lines=True)
        self._newline = self._encoder.text("\n")
        self._joint_reply = self._encoder.text(JOINT_REPLY)
        self._vocabulary_size = vocabulary_size
        self._max_rows = max_rows
        self._max_tokens = max_tokens

    def plan(
        self, context: Context, asks: Sequence[Ask], pictures: Sequence[Picture] = ()
    ) -> list[Canvas]:
        """The round's canvases; each ask's slots come in the order of its draws."""
        prompter = GemmaPrompter(self._frame, self._encoder, context, pictures)
        base = state_seed(context.state)
        by_number: dict[int, list[_Draw]] = {}
        for index, ask in enumerate(asks):
            seed = question_seed(base, ask.question)
            for number in ask.draws:
                by_number.setdefault(number, []).append(_Draw(index, ask.question, seed, number))

        canvases: list[Canvas] = []
        for _, draws in sorted(by_number.items()):
            apart = [draw for draw in draws if draw.question.alone or not context.joint]
            together = [draw for draw in draws if context.joint and not draw.question.alone]
            canvases += (self._alone(prompter, draw) for draw in apart)
            canvases += self._pack(prompter, together)
        return canvases

    def thought_prompt(
        self,
        context: Context,
        questions: Sequence[Question],
        tokens: int,
        pictures: Sequence[Picture] = (),
    ) -> list[int]:
        prompt = GemmaPrompter(self._frame, self._encoder, context, pictures).thought_prompt(
            questions
        )
        # A thought is written in whole canvases.
        check_fit(len(prompt) + tokens + -tokens % self._max_rows, self._max_tokens, "think")
        return prompt

    def raw_prompt(self, ask: RawAsk, pictures: Sequence[Picture] = ()) -> list[int]:
        """As the template has it, with no thought added: the caller lays out the rest."""
        width = ask.width or self._max_rows
        if width > self._max_rows:
            message = f"the canvas has {width} rows, and the limit is {self._max_rows}"
            raise CannotRead(message, "vllm_xargs")
        for field, ids in (("vllm_xargs", ask.seed_canvas), ("logprob_token_ids", ask.token_ids)):
            if ids and max(ids) >= self._vocabulary_size:
                raise CannotRead(f"token ids must be under {self._vocabulary_size}", field)
        encode = PictureEncoder(self._encoder, pictures).text
        trims = self._frame.trims
        turns = [(role, encode(text.strip() if trims else text)) for role, text in ask.turns]
        try:
            prompt = self._frame.wrap(turns, ask.thinking)
        except ValueError as error:
            raise CannotRead(str(error), "messages") from None
        check_fit(len(prompt) + width, self._max_tokens, "messages")
        return prompt

    def _alone(self, prompter: Prompter, draw: _Draw) -> Canvas:
        canvas = self._finish(
            prompter, self._extend(prompter, _Draft(), draw, joint=False), joint=False
        )
        check_fit(len(canvas.prompt) + len(canvas.rows), self._max_tokens, draw.question)
        return canvas

    def _pack(self, prompter: Prompter, draws: list[_Draw]) -> Iterator[Canvas]:
        # Sorted by the questions alone: the caller's order then changes nothing,
        # and a fixed schema makes the same prefix whatever the state.
        waiting = sorted(draws, key=lambda draw: question_seed(b"", draw.question))
        while waiting:
            draft, fitted = _Draft(), None
            for draw in waiting:
                draft = self._extend(prompter, draft, draw, joint=True)
                canvas = self._finish(prompter, draft, joint=True)
                if not self._fits(canvas):
                    break
                fitted = canvas
            if fitted is None or len(fitted.slots) == 1:
                fitted = self._alone(prompter, waiting[0])
            yield fitted
            waiting = waiting[len(fitted.slots) :]

    def _fits(self, canvas: Canvas) -> bool:
        return (
            len(canvas.rows) <= self._max_rows
            and len(canvas.prompt) + len(canvas.rows) <= self._max_tokens
            and len(canvas.label_ids) <= MAX_LOGPROB_IDS
        )

    def _extend(self, prompter: Prompter, draft: _Draft, draw: _Draw, *, joint: bool) -> _Draft:
        order = option_order(draw.question, draw.seed, draw.number)
        labels = self._labels.assign(draw.question, order)
        line = len(draft.slots) + 1 if joint else None
        block = question_block(draw.question, order, [label.text for label in labels], line)
        noise = noise_token(draw.seed, draw.number, self._vocabulary_size)

        spellings: tuple[tuple[int, ...], ...]
        if joint:
            lead_in = self._encoder.text(f"{line}: {labels[0].text}")[:-1]
            rows = (*draft.rows, *lead_in, noise, *self._newline)
            # The model may leave out the space, but long lists have no ids to spare for that.
            both = len(labels) <= len(ascii_uppercase)
            spellings = tuple(
                tuple({label.on_line, label.alone}) if both else (label.on_line,)
                for label in labels
            )
        else:
            lead_in, rows = [], (noise,)
            spellings = tuple((label.alone,) for label in labels)
        slot = Slot(draw.ask, len(draft.rows) + len(lead_in), order, spellings)
        return _Draft((*draft.blocks, prompter.encode(block)), rows, (*draft.slots, slot))

    def _finish(self, prompter: Prompter, draft: _Draft, *, joint: bool) -> Canvas:
        blocks = (*draft.blocks, self._joint_reply) if joint else draft.blocks
        # Without a pad after the end of the turn, the last slot loses label mass.
        rows = [*draft.rows, self._end, self._pad]
        rows += [self._pad] * (-len(rows) % WIDTH_STEP)
        return Canvas(prompter.prompt(blocks), rows, draft.slots)
