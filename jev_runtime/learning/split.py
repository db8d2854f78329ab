"""Which examples may train, and which are kept back to test the guarantee."""

import hashlib
import unicodedata

HELD_OUT_SHARE = 0.25


def lot_of(text: str) -> float:
    """A random number under 1, the same for texts that differ only in case, spacing or punctuation.

    It must never change, or texts would cross from one side of the split to the other.
    """
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
    return int.from_bytes(hashlib.sha256((letters or text).encode()).digest()[:6]) / 2**48
