"""A file named in the settings that may change while the service runs."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from jev_runtime.core.errors import BadSettings

T = TypeVar("T")

CHECK_EVERY_S = 1.0
logger = logging.getLogger(__name__)


class Watched(Generic[T]):
    """A bad file stops the start. Later it is logged, and the last good value stays."""

    def __init__(self, path: Path, parse: Callable[[bytes], T], setting: str) -> None:
        """`parse` raises ValueError with a one-line message."""
        self._path, self._parse, self._setting = path, parse, setting
        self._data: bytes | None = None
        self._error: str | None = None
        self._load()

    @property
    def value(self) -> T:
        if time.monotonic() - self._checked >= CHECK_EVERY_S:
            try:
                self._load()
                self._error = None
            except BadSettings as error:
                if self._error != str(error):
                    logger.error("%s; keeping what it held before", error)
                self._error = str(error)
        return self._value

    def _load(self) -> None:
        self._checked = time.monotonic()
        try:
            data = self._path.read_bytes()
            if data != self._data:
                self._value: T = self._parse(data)
                self._data = data
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise BadSettings(f"args.{self._setting}: {self._path}: {cause}") from None
