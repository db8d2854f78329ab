"""Routes that parse their own bodies, out of FastAPI's sight, and their documentation."""

from typing import Any

from fastapi import FastAPI
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.routing import request_response

_REFERENCE = "#/components/schemas/{model}"


class DirectRoute(APIRoute):
    """Hands a POST straight to its function, past FastAPI's costly search for parameters."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "POST" in self.methods:
            self.app = request_response(self.endpoint)


def documented(model: type[BaseModel], example: dict[str, Any], error: Any) -> dict[str, Any]:
    """The keyword arguments for a route whose body is `model`."""
    schema = {"$ref": _REFERENCE.format(model=model.__name__)}
    content = {"application/json": {"schema": schema, "example": example}}
    return {
        "responses": {"default": {"model": error, "description": "No answer"}},
        "openapi_extra": {
            "requestBody": {"required": True, "content": content},
            "security": [{}, {"key": []}],
        },
    }


def add_schemas(app: FastAPI, *models: type[BaseModel]) -> None:
    _, found = models_json_schema([(m, "validation") for m in models], ref_template=_REFERENCE)
    components = app.openapi()["components"]
    components["schemas"].update(found["$defs"])
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
