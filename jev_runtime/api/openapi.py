"""Documents request bodies that the routes parse themselves, out of FastAPI's sight."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

_REFERENCE = "#/components/schemas/{model}"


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
