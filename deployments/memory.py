"""Gives back memory that a start or a run of learning has freed, which glibc would keep."""

import ctypes
import gc


def release_memory() -> None:
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
