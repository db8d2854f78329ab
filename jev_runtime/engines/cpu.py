"""The CPU engine: a small T5 model that reads one label slot. It is not a diffusion model."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from transformers import AutoTokenizer

from jev_runtime.answers import Usage
from jev_runtime.draws import Order, option_order, order_count, question_seed, state_seed
from jev_runtime.engines import brackets
from jev_runtime.engines.base import Reports
from jev_runtime.engines.batcher import Batcher
from jev_runtime.engines.labels import to_read
from jev_runtime.engines.t5_model import T5Model
from jev_runtime.engines.t5_prompt import NOUL_WORDINGS, Sheet, T5Prompter, Wording, option_text
from jev_runtime.engines.t5_text import cyrillic_share, readable
from jev_runtime.engines.tasks import gather_or_cancel
from jev_runtime.engines.text import FastEncoder
from jev_runtime.errors import Refused
from jev_runtime.questions import Context, Question
from jev_runtime.reads import Ask, Evidence, RawAsk, RawRead, Read, Round, Thought
from jev_runtime.settings import CpuSettings


@dataclass(frozen=True, slots=True)
class _Plan:
    sheet: Sheet
    wordings: list[Wording]
    exhausted: bool
    unreadable: str | None


class CpuEngine:
    def __init__(self, checkpoint: str, settings: CpuSettings, reports: Reports) -> None:
        model = T5Model(checkpoint, settings)
        tokenizer = AutoTokenizer.from_pretrained(model.folder)
        self._settings = settings
        self._encoder = FastEncoder(tokenizer)
        self._prompter = T5Prompter(self._encoder, tokenizer.eos_token_id)
        run = partial(model.label_logprobs, self._prompter.opening_id)
        self._batcher = Batcher(run, settings.batch_tokens, reports)

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        if context.joint:
            raise Refused("the cpu engine cannot read questions jointly", "joint")
        if context.steps > 1:
            raise Refused("the cpu engine has no denoising steps", "steps")
        if context.images:
            raise Refused("the cpu engine cannot see images", "images")
        plans = await asyncio.to_thread(self._plan, context, asks)
        usage, caller = Usage(), object()

        async def read_once(sheet: Sheet, wording: Wording) -> Read:
            async def compare(shown: Order) -> list[float]:
                nonlocal usage
                prompt = self._prompter.prompt(sheet, replace(wording, order=shown))
                usage += Usage(input_tokens=len(prompt.tokens), output_tokens=1)
                return await self._batcher.submit(prompt, len(prompt.tokens), caller)

            return to_read(await brackets.play(wording.order, compare), wording.order)

        async def follow(plan: _Plan) -> Evidence:
            reads = await gather_or_cancel(read_once(plan.sheet, w) for w in plan.wordings)
            return Evidence(tuple(reads), plan.exhausted, plan.unreadable)

        evidence = await gather_or_cancel(map(follow, plans))
        return Round(tuple(evidence), usage)

    async def think(self, context: Context, questions: Sequence[Question], tokens: int) -> Thought:
        raise Refused("the cpu engine cannot think", "think")

    async def read_raw(self, ask: RawAsk) -> RawRead:
        raise Refused("the cpu engine has no canvas for a raw read", "vllm_xargs")

    async def check_health(self) -> None:
        """The model lives in this process, so it is there for as long as the process is."""

    def close(self) -> None:
        self._batcher.close()

    def _plan(self, context: Context, asks: Sequence[Ask]) -> list[_Plan]:
        sheets = self._prompter.sheets(context, [ask.question for ask in asks])
        for ask, sheet in zip(asks, sheets, strict=True):
            self._check_length(ask.question, sheet)
        shared_fault = self._unreadable("the state", readable(context.state)) or self._unreadable(
            "the instructions", readable(context.instructions)
        )
        base = state_seed(context.state)

        plans = []
        for ask, sheet in zip(asks, sheets, strict=True):
            question = ask.question
            fault = shared_fault or self._question_fault(question, sheet)
            distinct = len(NOUL_WORDINGS) if question.kind == "noul" else order_count(question)
            if fault:
                distinct = 1
            seed = question_seed(base, question)
            wordings = [
                NOUL_WORDINGS[draw]
                if question.kind == "noul"
                else Wording(option_order(question, seed, draw))
                for draw in ask.draws
                if draw < distinct
            ]
            plans.append(_Plan(sheet, wordings, ask.draws.stop >= distinct, fault))
        return plans

    def _check_length(self, question: Question, sheet: Sheet) -> None:
        """Checks the longest prompt that any draw could make, so that none fails midway."""
        wordings: Sequence[Wording] = NOUL_WORDINGS
        if question.kind != "noul":
            longest = sorted(range(len(sheet.options)), key=lambda i: -len(sheet.options[i]))
            widest = max(map(len, brackets.split(tuple(longest))))
            wordings = [Wording(tuple(longest[:widest]))]
        needed = max(len(self._prompter.prompt(sheet, wording).tokens) for wording in wordings)
        if needed > (limit := self._settings.max_prompt_tokens):
            raise Refused(f"the read needs {needed} tokens, and the limit is {limit}", question)

    def _question_fault(self, question: Question, sheet: Sheet) -> str | None:
        parts = [("the question", readable(question.instructions))]
        parts += (("an option", option_text(question, option)) for option in question.options)
        for part, text in parts:
            if fault := self._unreadable(part, text):
                return fault
        if len(set(map(tuple, sheet.options))) < len(sheet.options):
            return "two options look the same to the model"
        return None

    def _unreadable(self, part: str, text: str) -> str | None:
        share = max(self._encoder.unknown_share(text), cyrillic_share(text))
        if share <= self._settings.max_unknown_share:
            return None
        return f"the model cannot read {share:.0%} of {part}: its vocabulary lacks those characters"
