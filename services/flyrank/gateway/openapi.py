"""`/openapi.json`, made from the route table and the message types."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from flyrank.core.runtime.settings import VERSION
from flyrank.gateway.routes.table import Route
from flyrank_protocol import api

_SECURITY: dict[str, list[dict[str, list[str]]]] = {
    "token": [{"token": []}],
    "signature": [{"token": []}, {"signature": []}],
    "open": [],
}


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    used = [kind for route in routes for kind in (route.reply, route.body, route.parameters)]
    kinds = [api.ErrorReply, *(kind for kind in used if isinstance(kind, type))]
    references, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    reference = dict(zip(kinds, references, strict=True))

    def content(kind: type | str | None) -> dict[str, Any]:
        if isinstance(kind, type):
            return {"content": {"application/json": {"schema": reference[kind]}}}
        return {"content": {kind: {}}} if kind else {}

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        fields = schemas[route.parameters.__name__]["properties"] if route.parameters else {}
        operation = paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.handler.__name__,
            "summary": route.handler.__doc__,
            "security": _SECURITY[route.access],
            "parameters": [
                *(
                    {
                        "name": name,
                        "in": "path",
                        "required": True,
                        "schema": {"type": "integer" if name == "item" else "string"},
                    }
                    for name in re.findall(r"{(\w+)}", route.path)
                ),
                *({"name": name, "in": "query", "schema": each} for name, each in fields.items()),
            ],
            "responses": {
                str(route.status): {"description": "Success", **content(route.reply)},
                "default": {"description": "An error", **content(api.ErrorReply)},
            },
        }
        if route.body:
            operation["requestBody"] = {"required": True, **content(route.body)}
    schemes = {
        "token": {"type": "http", "scheme": "bearer"},
        "signature": {"type": "apiKey", "in": "query", "name": "signature"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "flyrank", "version": VERSION},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": schemes},
    }
