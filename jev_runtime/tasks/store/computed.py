"""The keys under which a text's vector, and a pool's answers about it, are cached."""

import json

from jev_runtime.core.digests import digest_of
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array


def computed_keys(state: Content) -> tuple[str, str]:
    """For its vector, and for a pool's answers."""
    return digest_of(state.plain), digest_of([state.text, state.is_json])


def stored_keys(state: str) -> tuple[str, str]:
    """The same, of a state as the store has it."""
    return computed_keys(Content.of(json.loads(state)))


def vector_method(
    encoder: str | None, probe: Array, max_characters: int | None, top: str | None = None
) -> str:
    """Identifies an encoder, its runtime and what it reads, so that no other vectors are reused."""
    return digest_of([encoder, probe.round(3).tolist(), *filter(None, (max_characters, top))])
