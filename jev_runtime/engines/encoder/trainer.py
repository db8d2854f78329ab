"""Tunes the encoder's top layers, with a linear layer for each question, on torch."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from cachetools import LRUCache
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from jev_runtime.core.errors import BadSettings
from jev_runtime.core.vectors import Array
from jev_runtime.engines.encoder.layers import CannotTune
from jev_runtime.engines.encoder.on_torch import TorchRuntime
from jev_runtime.engines.encoder.top import MOST_WINDOWS, parse_top
from jev_runtime.engines.encoder.tuning import (
    BATCH,
    MOST_EPOCHS,
    Checkpoint,
    Job,
    Progress,
    steps_an_epoch,
)
from jev_runtime.engines.encoder.windows import windows
from jev_runtime.engines.precision import choose_dtype

RATE, RATE_WIDTH = 1e-4, 384  # a wider model takes a lower rate
LINEAR_RATE, WARM_UP_STEPS = 1e-3, 35
# The result is a moving average of the weights. That does what a falling rate would, and leaves
# validation free to stop at any epoch.
AVERAGED_STEPS = 150
TOKEN_DROPOUT = 0.15  # regularises as well as ordinary dropout does, and saves time
PASS_TOKENS = 2048  # in one pass through the model, which bounds its memory
CACHE_BYTES = 2 << 30  # of the lower layers' outputs. The rest are computed again
LEAST_GAIN = 0.001  # in log loss, for another epoch
CHECKPOINT_S = 20.0
TEMPERATURES = torch.logspace(-1, 1, 21)


def tune(runtime: TorchRuntime, job: Job) -> Iterator[Progress]:
    """Reports after each step. It stops once an epoch has not helped, or its seconds are up."""
    started = saved = time.monotonic()
    trainer, rows = _Trainer(runtime, job), np.flatnonzero(~job.validates)
    epoch, first = steps_an_epoch(len(rows)), job.start.share if job.start else 0.0
    best, least = trainer.checkpoint(1), trainer.validation_loss() if job.start else math.inf
    for step, batch in enumerate(trainer.batches(rows), 1):
        trainer.step(batch, step)
        now = time.monotonic()
        share = first + max(step / epoch / MOST_EPOCHS, (now - started) / job.seconds)
        if step % epoch == 0 or share >= 1:
            gain = least - (loss := trainer.validation_loss())
            if gain > 0:
                best, least = trainer.checkpoint(1), loss
            if share >= 1 or not gain > LEAST_GAIN:  # a loss that is NaN ends it too
                break
        if is_due := now - saved > CHECKPOINT_S:
            saved = now
        yield Progress(share, trainer.checkpoint(share) if is_due else None)
    yield Progress(1, best)


class _Trainer:
    def __init__(self, runtime: TorchRuntime, job: Job) -> None:
        torch.set_num_threads(runtime.threads)  # Ray starts its workers with one
        self._runtime = runtime
        runtime.model.float()
        try:
            self._split = split = runtime.split
        except CannotTune as error:
            raise BadSettings(f"args.encoder: it cannot be tuned, as {error}") from None
        self._job, self._device, self._rng = job, runtime.model.device, np.random.default_rng(0)
        self._cache = LRUCache[int, list[Tensor]](CACHE_BYTES, lambda w: sum(t.nbytes for t in w))
        self._lengths = np.array(list(map(len, job.texts)))
        self._sizes = [target.labels.shape[1] for target in job.targets]

        if self._device.type == "cpu":  # where the fused kernel's backward pass is far slower
            split.top.set_attn_implementation("eager")
        width = split.top.float().requires_grad_(False).config.hidden_size
        self._linear = nn.Parameter(torch.zeros(width + 1, sum(self._sizes), device=self._device))
        if job.start:
            split.top.load_state_dict(split.tensors_of(parse_top(job.start.top)), strict=False)
            self._linear.data.copy_(torch.tensor(job.start.linear))
        else:  # a rare option starts out unlikely
            shares = [(t.labels.sum(axis=0) + 1) / (t.known.sum(axis=0) + 2) for t in job.targets]
            self._linear.data[-1] = torch.tensor(np.log(np.concatenate(shares)))
        self._tuned = [parameter.requires_grad_() for parameter in split.parameters.values()]
        self._rates = RATE * RATE_WIDTH / max(width, RATE_WIDTH), LINEAR_RATE
        groups = [{"params": self._tuned}, {"params": [self._linear]}]
        self._optimizer = torch.optim.AdamW(groups, fused=True)
        self._averages = [p.detach().clone() for p in (*self._tuned, self._linear)]

    def batches(self, rows: Array) -> Iterator[Array]:
        """Without end. A batch's texts are of like length, so that little is padding."""
        while True:
            order = rows[np.argsort(self._lengths[rows] * self._rng.uniform(0.85, 1.15, len(rows)))]
            batches = np.array_split(order, math.ceil(len(rows) / BATCH))
            yield from (batches[i] for i in self._rng.permutation(len(batches)))

    def step(self, batch: Array, number: int) -> None:
        for rows in self._passes(batch):
            (self._losses(self._logits(rows, TOKEN_DROPOUT), rows).sum() / len(batch)).backward()
        nn.utils.clip_grad_norm_(self._tuned, 1.0)
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(1, number / WARM_UP_STEPS)
        self._optimizer.step()
        self._optimizer.zero_grad()
        for average, own in zip(self._averages, (*self._tuned, self._linear), strict=True):
            average.lerp_(own.detach(), max(1 / AVERAGED_STEPS, 4 / (number + 3)))

    @torch.no_grad()
    def validation_loss(self) -> float:
        """At the best temperature, since mere overconfidence is calibrated away later."""
        rows = np.flatnonzero(self._job.validates)
        rows = rows[np.argsort(self._lengths[rows])]
        batches = np.array_split(rows, math.ceil(len(rows) / BATCH))
        with self._averaged():
            logits = torch.cat([self._logits(some) for b in batches for some in self._passes(b)])
        losses = torch.stack([self._losses(logits / t, rows) for t in TEMPERATURES])
        return float(losses.min(dim=0).values.mean()) / len(rows)

    def checkpoint(self, share: float) -> Checkpoint:
        with self._averaged():
            top = safetensors.numpy.save(dict(self._split.stored()))
            return Checkpoint(top, self._linear.detach().cpu().numpy().copy(), share)

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        def swap() -> None:
            for average, own in zip(self._averages, (*self._tuned, self._linear), strict=True):
                average.data, own.data = own.data, average.data

        swap()
        yield
        swap()

    def _passes(self, batch: Array) -> list[Array]:
        longest = max(sum(map(len, hidden)) for hidden in self._lower(batch))
        return np.array_split(batch, min(len(batch), math.ceil(longest * len(batch) / PASS_TOKENS)))

    def _lower(self, rows: Array) -> list[list[Tensor]]:
        """The lower layers' output for each of each text's windows. They never change."""
        runtime, found = self._runtime, {r: self._cache[r] for r in rows if r in self._cache}
        pieces = [
            (row, torch.tensor(window.ids, device=self._device))
            for row in rows
            if row not in found
            for window in windows(self._job.texts[row], runtime.ids, runtime.limit)[:MOST_WINDOWS]
        ]
        at_once = max(1, PASS_TOKENS // max((len(ids) for _, ids in pieces), default=1))
        for some in (pieces[i : i + at_once] for i in range(0, len(pieces), at_once)):
            with self._precision():
                hidden = self._split.lower(*_padded([ids for _, ids in some]))
            for (row, ids), own in zip(some, hidden, strict=True):
                found.setdefault(row, []).append(
                    own[: len(ids)].to("cpu", torch.bfloat16, copy=True)
                )
        self._cache.update(found)
        return [found[row] for row in rows]

    def _logits(self, rows: Array, dropout: float = 0) -> Tensor:
        """As in serving, a text's vector is the mean of its windows', weighted by their length."""
        texts = self._lower(rows)
        parts = [part for text in texts for part in text]
        hidden, mask = _padded([self._thinned(part, dropout).to(self._device) for part in parts])
        with self._precision():
            vectors = self._split.upper(hidden.float(), mask)
        lengths = (torch.tensor([[float(len(part)) for part in text]]) for text in texts)
        shares = torch.block_diag(*(some / some.sum() for some in lengths)).to(vectors)
        return torch.addmm(self._linear[-1], shares @ vectors, self._linear[:-1])

    def _thinned(self, hidden: Tensor, dropout: float) -> Tensor:
        """The first token always stays."""
        others = 1 + self._rng.permutation(len(hidden) - 1)
        return hidden[np.sort([0, *others[: round(len(others) * (1 - dropout))]])]

    def _losses(self, logits: Tensor, rows: Array) -> Tensor:
        """For each question, the sum over the rows."""
        losses = []
        for target, own in zip(self._job.targets, logits.split(self._sizes, dim=1), strict=True):
            labels, known = (torch.tensor(a[rows]).to(own) for a in (target.labels, target.known))
            if target.kind == "set":
                loss = functional.binary_cross_entropy_with_logits(
                    own, labels, known, reduction="sum"
                )
            else:
                loss = functional.cross_entropy(own, labels, reduction="sum")
            losses.append(loss)
        return torch.stack(losses)

    def _precision(self) -> AbstractContextManager[Any]:
        kind = self._device.type
        native = (
            torch.cuda.is_bf16_supported(including_emulation=False)
            if kind == "cuda"
            else kind == "cpu" and choose_dtype("auto") == torch.bfloat16
        )
        return torch.autocast(kind, torch.bfloat16, enabled=native)


def _padded(sequences: list[Tensor]) -> tuple[Tensor, Tensor]:
    """With the mask."""
    ones = [torch.ones(len(one), dtype=torch.long, device=one.device) for one in sequences]
    return pad_sequence(sequences, batch_first=True), pad_sequence(ones, batch_first=True)
