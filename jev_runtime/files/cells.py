"""A cell of any type as text."""

import datetime
import json
from typing import Any


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=text_of)


def text_of(cell: Any) -> str:
    if isinstance(cell, datetime.datetime) and cell.timetz() == datetime.time():
        return cell.date().isoformat()  # a spreadsheet's dates come as midnights
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return json_text(cell) if isinstance(cell, bool | dict | list) else str(cell)
