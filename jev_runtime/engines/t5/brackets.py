"""One distribution over many options, from a model that can only compare a few at a time."""

import math
from collections.abc import Awaitable, Callable

from jev_runtime.core.answers import likeliest
from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.engines.draws import Order
from jev_runtime.engines.labels import log_sum

BRACKET_SIZE = 20

Compare = Callable[[Order], Awaitable[list[float]]]  # a logprob for each option shown


def split(order: Order) -> list[Order]:
    """The fewest brackets that hold the options, as equal in size as can be."""
    count = math.ceil(len(order) / BRACKET_SIZE)
    return [order[i * len(order) // count : (i + 1) * len(order) // count] for i in range(count)]


async def play(order: Order, compare: Compare) -> list[float]:
    """A logprob for each place in `order`. Together they have the last comparison's mass."""
    brackets = split(order)
    if len(brackets) == 1:
        return await compare(order)
    heats = await gather_or_cancel(map(compare, brackets))
    winners = [bracket[likeliest(heat)] for bracket, heat in zip(brackets, heats, strict=True)]
    final = await compare(tuple(winners))

    # Each option keeps its odds against its bracket's winner, and the final links the winners.
    merged = [
        winner + logprob - max(heat)
        for winner, heat in zip(final, heats, strict=True)
        for logprob in heat
    ]
    excess = log_sum(merged) - log_sum(final)
    return [logprob - excess for logprob in merged]
