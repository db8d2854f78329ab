import json
from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("dd9f65b")
VARYING = {"id", "created", "release_date"}
# The reads were recorded in float32, and some processors make them in bfloat16.
TOLERANCE = 0.06


def recorded(name):
    return json.loads((RELEASE / name).read_text())


def assert_holds(now, then, at="", tolerance=TOLERANCE):
    """All that was there is still there. New fields are welcome."""
    if isinstance(then, str) and then.startswith('{"'):
        now, then = json.loads(now), json.loads(then)
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), at
        for key in then.keys() - VARYING:
            assert_holds(now[key], then[key], f"{at}.{key}", tolerance)
    elif isinstance(then, list):
        assert len(now) == len(then), at
        for index, item in enumerate(then):
            assert_holds(now[index], item, f"{at}.{index}", tolerance)
    elif isinstance(then, float):
        assert now == pytest.approx(then, abs=tolerance), at
    else:
        assert now == then, at
