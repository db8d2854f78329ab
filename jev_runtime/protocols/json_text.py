"""Strict JSON: what another parser might quietly misread is refused."""

import codecs
import math
from typing import Any

import jiter

from jev_runtime.core.errors import InvalidRequest, Location, clip


def parse_json(data: bytes, max_nesting: int, within: Location = ()) -> Any:
    too_deep = f"the JSON nests more than {max_nesting} deep"
    try:
        document = jiter.from_json(
            data.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False, catch_duplicate_keys=True
        )
    except ValueError as error:
        recursed = str(error).startswith("recursion limit")
        message = too_deep if recursed else f"invalid JSON: {clip(str(error))}"
        raise InvalidRequest.at(within, message, "json_invalid") from None

    level = [document]
    for _ in range(max_nesting + 1):
        if math.inf in level or -math.inf in level:
            raise InvalidRequest.at(within, "a number in the JSON is too large", "json_invalid")
        containers = [value for value in level if type(value) in (dict, list)]
        if not containers:
            return document
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    raise InvalidRequest.at(within, too_deep, "json_invalid")
