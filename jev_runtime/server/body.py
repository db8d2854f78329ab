"""Reads a request's body, within the limits: compressed or not, JSON or multipart."""

import asyncio
import codecs
import sys
import zlib
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header
from starlette.requests import ClientDisconnect, Request

from jev_runtime.core.errors import Excess, InvalidRequest, RequestError, clip
from jev_runtime.protocols.json_text import parse_json
from jev_runtime.settings.sections import LimitSettings

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_FRAMES = 64  # each costs a copy of the rest of the body
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "x-gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "zstd": zstd.ZstdDecompressor,
}


class Body(Struct, frozen=True):
    document: Any
    files: dict[str, bytes] = {}  # a multipart body's other parts


async def read_body(request: Request, limits: LimitSettings, multipart: bool) -> Body:
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding != "identity" and encoding not in _DECOMPRESSORS:
        message = f"the body may be compressed with gzip or zstd, not {clip(encoding)!r}"
        raise RequestError(415, "invalid_request_error", message)
    data = await receive(request, limits.body_bytes, limits.body_seconds)
    if encoding != "identity":
        data = await asyncio.to_thread(_decompress, data, encoding, limits.decompressed_bytes)

    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data":
        charset = options.get(b"charset", b"").decode("latin-1")
        return Body(parse_json(_as_utf8(data, charset), limits.nesting))
    if not multipart:
        raise RequestError(415, "invalid_request_error", "this route takes JSON, not multipart")
    files = await asyncio.to_thread(
        split_parts, data, options.get(b"boundary", b""), limits.images + 1
    )
    if "request" not in files:
        raise InvalidRequest.at(
            (), "a multipart body needs a part named 'request' that holds the JSON"
        )
    return Body(parse_json(files.pop("request"), limits.nesting), files)


async def receive(request: Request, limit: int, seconds: float) -> bytes:
    def check(size: int) -> None:
        if size > limit:
            message = f"the body is over the limit of {limit} bytes"
            raise RequestError(413, "request_too_large", message, Excess(size, limit, "bytes"))

    if (declared := request.headers.get("content-length", "")).isdecimal():
        check(int(declared))
    chunks, size = [], 0
    try:
        async with asyncio.timeout(seconds):
            async for chunk in request.stream():
                chunks.append(chunk)
                check(size := size + len(chunk))
        return b"".join(chunks)
    except ClientDisconnect:
        raise RequestError(400, "invalid_request_error", "the body was cut short") from None
    except TimeoutError:
        message = f"the body took over {seconds:g} seconds to arrive"
        raise RequestError(408, "timeout_error", message) from None
    finally:
        chunks.clear()  # an error's traceback would keep them until the collector next runs


def _decompress(data: bytes, encoding: str, limit: int) -> bytes:
    output = b""
    for _ in range(MAX_FRAMES):
        frame = _DECOMPRESSORS[encoding]()
        try:
            output += bytes(frame.decompress(data, limit + 1 - len(output)))
        except (zlib.error, zstd.ZstdError):
            break
        if len(output) > limit:
            del output
            message = f"decompressed, the body is over the limit of {limit} bytes"
            raise RequestError(413, "request_too_large", message)
        if not frame.eof:
            break
        if not (data := frame.unused_data):
            return output
    raise RequestError(400, "invalid_request_error", f"the body is not whole, valid {encoding}")


def _as_utf8(data: bytes, charset: str) -> bytes:
    try:
        codec = codecs.lookup(charset or "utf-8").name
    except (LookupError, ValueError):
        codec = "unknown"
    if codec in ("utf-8", "utf-8-sig", "ascii"):
        return data
    if not codec.startswith(("utf-16", "utf-32", "iso8859", "cp125")):
        raise RequestError(415, "invalid_request_error", f"send UTF-8, not {clip(charset)!r}")
    try:
        return data.decode(codec).encode()
    except UnicodeError:
        raise InvalidRequest.at((), f"the body is not valid {codec}", "json_invalid") from None


def split_parts(data: bytes, boundary: bytes, max_parts: int) -> dict[str, bytes]:
    """In memory, so that callers' files never touch the disk."""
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
