"""The CPU engine: a small T5 model that reads one label slot. It is not a diffusion model."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from transformers import AutoTokenizer

from jev_runtime.core.answers import Usage
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.questions import Context, Question
from jev_runtime.core.reads import Ask, Read, ReadSet, Round
from jev_runtime.engines.contract import Engine, Reports, check_fit
from jev_runtime.engines.cores import usable_cores
from jev_runtime.engines.draws import Order, option_order, order_count, question_seed, state_seed
from jev_runtime.engines.labels import log_sum, to_read
from jev_runtime.engines.precision import choose_dtype
from jev_runtime.engines.t5 import brackets
from jev_runtime.engines.t5.network import T5Network
from jev_runtime.engines.t5.prompt import (
    NOUL_WORDINGS,
    Prompt,
    T5Prompter,
    Tokenized,
    Wording,
    option_text,
)
from jev_runtime.engines.t5.text import cyrillic_share, readable
from jev_runtime.engines.text import FastEncoder
from jev_runtime.scheduling.batching import Batcher

if TYPE_CHECKING:
    from jev_runtime.engines.t5.settings import CpuSettings

# In bfloat16 torch keeps a kernel for each shape of batch, and hardly two batches are alike.
KERNEL_CACHES, KERNELS_KEPT = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "32"


@dataclass(frozen=True, slots=True)
class _Plan:
    tokenized: Tokenized
    wordings: list[Wording]
    exhausted: bool
    unreadable: str | None


class T5Engine(Engine):
    def __init__(self, folder: Path, settings: "CpuSettings", reports: Reports) -> None:
        for name in KERNEL_CACHES:
            os.environ.setdefault(name, KERNELS_KEPT)
        try:
            self._network = T5Network(folder, choose_dtype(settings.dtype))
        except ValueError as error:
            raise BadSettings(f"args.model: {error}") from None
        tokenizer = AutoTokenizer.from_pretrained(folder)
        self._settings, self._threads = settings, settings.threads or usable_cores()
        self._encoder = FastEncoder(tokenizer)
        self._prompter = T5Prompter(self._encoder, tokenizer.eos_token_id)
        self._batcher = Batcher(self._label_logprobs, settings.batch_tokens, reports.batch_done)

    async def read(self, context: Context, asks: Sequence[Ask]) -> Round:
        plans = await asyncio.to_thread(self._plan, context, asks)
        usage, caller = Usage(), object()

        async def read_once(tokenized: Tokenized, wording: Wording) -> Read:
            async def compare(shown: Order) -> list[float]:
                nonlocal usage
                prompt = self._prompter.prompt(tokenized, replace(wording, order=shown))
                usage += Usage(input_tokens=len(prompt.tokens), output_tokens=1)
                return await self._batcher.submit(prompt, len(prompt.tokens), caller)

            return to_read(await brackets.play(wording.order, compare), wording.order)

        async def follow(plan: _Plan) -> ReadSet:
            reads = await gather_or_cancel(read_once(plan.tokenized, w) for w in plan.wordings)
            return ReadSet(tuple(reads), plan.exhausted, plan.unreadable)

        read_sets = await gather_or_cancel(map(follow, plans))
        return Round(tuple(read_sets), usage)

    def close(self) -> None:
        self._batcher.close()

    @torch.inference_mode()
    def _label_logprobs(self, prompts: list[Prompt]) -> list[list[float]]:
        torch.set_num_threads(self._threads)  # Ray starts its workers with one
        slots = self._network.logits(
            [prompt.tokens for prompt in prompts],
            [self._network.start_id, self._prompter.opening_id],
            [prompt.slot for prompt in prompts],
        ).log_softmax(-1)
        return [
            [log_sum(slot[list(ids)].tolist()) for ids in prompt.spellings]
            for prompt, slot in zip(prompts, slots, strict=True)
        ]

    def _plan(self, context: Context, asks: Sequence[Ask]) -> list[_Plan]:
        all_tokenized = self._prompter.tokenize(context, [ask.question for ask in asks])
        for ask, tokenized in zip(asks, all_tokenized, strict=True):
            self._check_length(ask.question, tokenized)
        shared_cause = self._unreadable("the state", readable(context.state)) or self._unreadable(
            "the instructions", readable(context.instructions)
        )
        base = state_seed(context.state)

        plans = []
        for ask, tokenized in zip(asks, all_tokenized, strict=True):
            question = ask.question
            cause = shared_cause or self._unreadable_question(question, tokenized)
            distinct = len(NOUL_WORDINGS) if question.kind == "noul" else order_count(question)
            if cause:
                distinct = 1
            seed = question_seed(base, question)
            wordings = [
                NOUL_WORDINGS[draw]
                if question.kind == "noul"
                else Wording(option_order(question, seed, draw))
                for draw in ask.draws
                if draw < distinct
            ]
            plans.append(_Plan(tokenized, wordings, ask.draws.stop >= distinct, cause))
        return plans

    def _check_length(self, question: Question, tokenized: Tokenized) -> None:
        """Checks the longest prompt that any draw could make, so that none fails midway."""
        wordings: Sequence[Wording] = NOUL_WORDINGS
        if question.kind != "noul":
            longest = sorted(
                range(len(tokenized.options)), key=lambda i: -len(tokenized.options[i])
            )
            widest = max(map(len, brackets.split(tuple(longest))))
            wordings = [Wording(tuple(longest[:widest]))]
        needed = max(len(self._prompter.prompt(tokenized, wording).tokens) for wording in wordings)
        check_fit(needed, self._settings.max_prompt_tokens, question)

    def _unreadable_question(self, question: Question, tokenized: Tokenized) -> str | None:
        parts = [("the question", readable(question.instructions))]
        parts += (("an option", option_text(question, option)) for option in question.options)
        for part, text in parts:
            if cause := self._unreadable(part, text):
                return cause
        if len(set(map(tuple, tokenized.options))) < len(tokenized.options):
            return "two options look the same to the model"
        return None

    def _unreadable(self, part: str, text: str) -> str | None:
        share = max(self._encoder.unknown_share(text), cyrillic_share(text))
        if share <= self._settings.max_unknown_share:
            return None
        return f"the model cannot read {share:.0%} of {part}: its vocabulary lacks those characters"
