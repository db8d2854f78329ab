"""What a browser loads: the console, and `/docs`. Neither takes anything from another host."""

import hashlib
from functools import cache
from html import escape
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import Response

from jev_runtime.server.routing import Call, Route

console, docs = (APIRouter(route_class=Route, include_in_schema=False) for _ in range(2))

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
DOCS_FILES = {
    "swagger-ui-bundle.js": "fastapi_offline",
    "swagger-ui.css": "fastapi_offline",
    "docs.js": "jev_runtime.server.console",
    "icon.svg": "jev_runtime.server.console",
}


@console.get("/")
async def console_page(call: Call) -> Response:
    # The browser then refuses any script that would turn a string into markup.
    return _page("index.html", call, f"{POLICY}; require-trusted-types-for 'script'")


@console.get("/console/{name}")
async def console_file(name: str, call: Call) -> Response:
    return _file("jev_runtime.server.console", name, call)


@docs.get("/docs")
async def docs_page(call: Call) -> Response:
    return _page("docs.html", call, POLICY)


@docs.get("/docs/{name}")
async def docs_file(name: str, call: Call) -> Response:
    if name not in DOCS_FILES:
        raise HTTPException(404)
    return _file(DOCS_FILES[name], name, call)


def _page(name: str, call: Call, policy: str) -> Response:
    text = _static("jev_runtime.server.console")[name][0].decode()
    text = text.replace("{root}", escape(call.scope.get("root_path", "")))
    text = text.replace("{keys}", str(call.app.state.access.needs_keys).lower())
    return Response(text, 200, HEADERS | {"Content-Security-Policy": policy}, "text/html")


def _file(package: str, name: str, call: Call) -> Response:
    if name not in _static(package) or not (kind := TYPES.get(PurePath(name).suffix)):
        raise HTTPException(404)
    data, tag = _static(package)[name]
    if call.headers.get("if-none-match") == tag:
        return Response(None, 304, HEADERS | {"ETag": tag})
    return Response(data, 200, HEADERS | {"ETag": tag}, kind)


@cache
def _static(package: str) -> dict[str, tuple[bytes, str]]:
    """Each file with its ETag."""
    found = {file.name: file.read_bytes() for file in (files(package) / "static").iterdir()}
    return {name: (data, f'"{hashlib.sha256(data).hexdigest()}"') for name, data in found.items()}
