"""How one read of a question differs from the next: seeded option orders and noise.

Seeds come from the content alone, so the same request always makes the same draws.
"""

import hashlib
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from jev_runtime.core.answers import Usage
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask, Read, ReadSet, Round

Order = tuple[int, ...]  # for each place in the prompt, the index of the option shown there


def state_seed(state: Content) -> bytes:
    return hashlib.sha256(state.text.encode()).digest()


def question_seed(state_seed: bytes, question: Question) -> bytes:
    digest = hashlib.sha256(state_seed)
    texts = [question.kind, question.instructions.text]
    if question.given:
        texts.append(question.given.text)
    for option in question.options:
        texts += [option.name, option.description.text]
    for text in texts:
        digest.update(f"{len(text)}:{text}".encode())
    return digest.digest()


def order_count(question: Question) -> int:
    """A score has one order, since shuffled levels are no longer a scale."""
    return 1 if question.kind == "score" else math.factorial(len(question.options))


def option_order(question: Question, seed: bytes, draw: int) -> Order:
    """No order comes twice until all have been used."""
    orders = _all_orders(len(question.options), seed)
    return next(islice(orders, draw % order_count(question), None))


def noise_token(seed: bytes, draw: int, vocabulary_size: int) -> int:
    """A uniformly drawn token that no earlier draw of this seed has used."""
    rng = random.Random(b"noise" + seed)
    used: dict[int, None] = {}
    while len(used) <= draw % vocabulary_size:
        used[rng.randrange(vocabulary_size)] = None
    return next(reversed(used))


def _all_orders(size: int, seed: bytes) -> Iterator[Order]:
    order = tuple(range(size))
    yield order

    # The first `size` orders form a Latin square: each option takes each place once,
    # which cancels a model's taste for certain labels faster than shuffling would.
    rng = random.Random(b"order" + seed)
    ring = rng.sample(order, size)
    successor = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    seen = {order}
    for _ in range(size - 1):
        order = tuple(successor[option] for option in order)
        seen.add(order)
        yield order

    while len(seen) < math.factorial(size):
        order = tuple(rng.sample(order, size))
        if order not in seen:
            seen.add(order)
            yield order


def distinct_orders(context: Context, asks: Sequence[Ask]) -> Iterator[tuple[int, Order]]:
    """Each ask's index with each of its orders, for an engine that has no noise to vary."""
    base = state_seed(context.state)
    for index, ask in enumerate(asks):
        seed = question_seed(base, ask.question)
        for draw in range(ask.draws.start, min(ask.draws.stop, order_count(ask.question))):
            yield index, option_order(ask.question, seed, draw)


def round_of(asks: Sequence[Ask], made: Iterable[tuple[int, Read, Usage]]) -> Round:
    """Gathers the reads of `distinct_orders` by their ask's index."""
    reads: list[list[Read]] = [[] for _ in asks]
    total = Usage()
    for index, read, usage in made:
        reads[index].append(read)
        total += usage
    spent = (ask.draws.stop >= order_count(ask.question) for ask in asks)
    return Round(tuple(map(ReadSet, map(tuple, reads), spent)), total)
