"""Splits a multipart body in memory, so that callers' files never touch the disk."""

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser

from jev_runtime.core.errors import InvalidRequest, RequestError, clip


def split_parts(data: bytes, boundary: bytes, max_parts: int) -> dict[str, bytes]:
    parts: dict[str, bytes] = {}
    ended = False

    def keep(part: Field | File) -> None:
        name = (part.field_name or b"").decode(errors="replace")
        if name in parts:
            raise InvalidRequest.at((), f"two parts are named {clip(name)!r}")
        if len(parts) == max_parts:
            raise InvalidRequest.at(
                (), f"there are more parts than the JSON and {max_parts - 1} images"
            )
        if isinstance(part, File):
            part.file_object.seek(0)
            parts[name] = part.file_object.read()
        else:
            parts[name] = part.value or b""

    def end() -> None:
        nonlocal ended
        ended = True

    try:
        FormParser(
            "multipart/form-data",
            on_field=keep,
            on_file=keep,
            on_end=end,
            boundary=boundary or None,
            config={"MAX_MEMORY_FILE_SIZE": len(data)},
        ).write(data)
    except (FormParserError, ValueError):
        ended = False
    if not ended:
        raise RequestError(400, "invalid_request_error", "the body is not whole, valid multipart")
    return parts
