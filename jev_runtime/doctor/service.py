"""Puts easy questions to a running service. A wrong template or broken weights fail them."""

import secrets
from collections.abc import AsyncIterator
from importlib.resources import files
from statistics import fmean
from typing import Any, NamedTuple

import yaml

from jev_runtime.client.async_client import AsyncClient
from jev_runtime.client.connection import Document
from jev_runtime.core.checks import Check
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import InvalidRequest
from jev_runtime.protocols.fields import names_task

LEAST_ACCURACY, LEAST_LABEL_MASS, LEAST_CACHED = 0.8, 0.5, 0.3
MOST_CHANGE = 0.1  # low-precision kernels move a probability with the batch around it
# Digits are a token each, so this passes even a hybrid model's blocks of a thousand tokens.
LONG_STATE = "Meter readings: " + ",".join(map(str, range(100_000_000, 100_000_250)))
ONE_RAW_READ = {"samples": 1, "escalate": False, "calibrated": False, "degrade": False}


class Case(NamedTuple):
    state: str
    question: Document
    answer: str


def easy_cases() -> list[Case]:
    return [
        Case(state, group["question"], answer)
        for group in yaml.safe_load((files(__package__) / "easy_cases.yaml").read_text())
        for answer, states in group["states"].items()
        for state in states
    ]


async def check_service(client: AsyncClient, only: str | None) -> AsyncIterator[Check]:
    """Checks the pool that `only` names, or else each."""
    pools = [model for model in await client.models() if not names_task(model["name"])]
    caching = {pool["name"]: pool["x_prefix_cache"] for pool in pools}
    for name in [only] if only else caching:
        async for check in _Pool(client, name).checks(bool(caching.get(name))):
            yield check._replace(text=f"{name}: {check.text}")


class _Pool(NamedTuple):
    client: AsyncClient
    name: str

    async def checks(self, caches: bool) -> AsyncIterator[Check]:
        cases = easy_cases()
        first, again = await self._answers(cases), await self._answers(cases)
        rows = list(map(_probabilities, first))
        right = sum(
            max(row, key=row.__getitem__) == c.answer for row, c in zip(rows, cases, strict=True)
        )
        found = f"{right} of {len(cases)} easy questions right"
        advice = "check the model's chat template, its quantization and the `reads.instructions`"
        yield Check.of("accuracy", right >= LEAST_ACCURACY * len(cases), found, advice)

        masses = [answer["x_certainty"]["label_mass"] for answer in first]
        if None not in masses:
            found = f"{fmean(masses):.0%} of the probability is on the answers' labels"
            advice = "the model wants to write something else, so check its chat template"
            yield Check.of("label mass", fmean(masses) >= LEAST_LABEL_MASS, found, advice)

        pairs = zip(rows, map(_probabilities, again), strict=True)
        change = max(abs(one[key] - other[key]) for one, other in pairs for key in one)
        found = f"asked again, no probability moved by more than {change:.3f}"
        advice = "check the KV cache's type, and that all replicas run the same model"
        yield Check.of("repeatable", change <= MOST_CHANGE, found, advice)
        if caches:
            yield await self._prefix_cache(cases)

    async def _answers(self, cases: list[Case]) -> list[Document]:
        replies = await gather_or_cancel(self._ask(case.state, case.question) for case in cases)
        return [reply["answers"]["q"] for reply in replies]

    async def _prefix_cache(self, cases: list[Case]) -> Check:
        salt = secrets.token_hex(8)  # so that an earlier run's blocks cannot pass for this one's
        try:
            for case in (cases[0], cases[-1]):
                reply = await self._ask(LONG_STATE, case.question, cache_salt=salt)
        except InvalidRequest as error:
            return Check("prefix cache", "warn", f"not tried, because {error}")
        share = reply["usage"]["x_cached_tokens"] / reply["usage"]["input_tokens"]
        found = f"a second question about one state found {share:.0%} of its prompt cached"
        advice = "check prefix_cache_retention_interval, and that the KV cache has room"
        return Check.of("prefix cache", share >= LEAST_CACHED, found, advice)

    async def _ask(self, state: str, question: Document, **fields: Any) -> Document:
        fields |= ONE_RAW_READ | {"think": 0, "layout": "state_first"}
        return dict(await self.client.decide(state, {"q": question}, model=self.name, **fields))


def _probabilities(answer: Document) -> dict[str, float]:
    if answer["type"] == "noul":
        return {"yes": answer["noul"], "no": 1 - answer["noul"]}
    return dict(answer["probabilities"])
