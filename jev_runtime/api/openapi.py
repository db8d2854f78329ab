"""Documents request bodies that the routes parse themselves, out of FastAPI's sight."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

_REFERENCE = "#/components/schemas/{model}"


def json_body(model: type[BaseModel], example: dict[str, Any]) -> dict[str, Any]:
    schema = {"$ref": _REFERENCE.format(model=model.__name__)}
    content = {"application/json": {"schema": schema, "example": example}}
    return {"requestBody": {"required": True, "content": content}}


def add_schemas(app: FastAPI, *models: type[BaseModel]) -> None:
    _, found = models_json_schema([(m, "validation") for m in models], ref_template=_REFERENCE)
    app.openapi()["components"]["schemas"].update(found["$defs"])
