"""`/openapi.json`, made from the routes and the message types."""

from collections.abc import Sequence
from typing import Any, get_args

import msgspec

from flyrank.core.runtime.settings import VERSION
from flyrank.gateway.routes.table import Route
from flyrank_protocol import api

_SECURITY: dict[str, list[dict[str, list[str]]]] = {
    "token": [{"token": []}],
    "signature": [{"token": []}, {"signature": []}],
    "open": [],
}
_ANY_FILE = {"schema": {"type": "string", "format": "binary"}}
_SCHEMES = {
    "token": {"type": "http", "scheme": "bearer"},
    "signature": {"type": "apiKey", "in": "query", "name": "signature"},
}


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    used = [kind for route in routes for kind in route.types.values() if _is_message(kind)]
    kinds = [api.ErrorReply, api.ItemId, str, *used]
    references, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    _refine_examples(schemas["Example"])
    schema_of = dict(zip(kinds, references, strict=True))

    def content(kind: Any, media_type: str | None = None) -> dict[str, Any]:
        if _is_message(kind):
            return {"content": {"application/json": {"schema": schema_of[kind]}}}
        return {"content": {media_type: {}}} if media_type else {}

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        wanted = route.types.get("wanted")
        fields = schemas[wanted.__name__]["properties"] if wanted else {}
        parts = {n: schema_of[api.ItemId if n == "item" else str] for n in route.pattern.groupindex}
        reply = content(route.types["return"], route.gives)
        operation = paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.handler.__name__,
            "summary": route.handler.__doc__,
            "security": _SECURITY[route.access],
            "parameters": [
                *(
                    {"name": n, "in": "path", "required": True, "schema": s}
                    for n, s in parts.items()
                ),
                *({"name": n, "in": "query", "schema": _not_null(s)} for n, s in fields.items()),
            ],
            "responses": {
                str(route.status): {"description": "Success", **reply},
                "default": {"description": "An error", **content(api.ErrorReply)},
            },
        }
        if body := route.types.get("body"):
            required = type(None) not in get_args(body)
            as_file = {"content": {route.takes: {}, "application/octet-stream": _ANY_FILE}}
            described = as_file if route.takes else content(body)
            operation["requestBody"] = {"required": required, **described}
    return {
        "openapi": "3.1.0",
        "info": {"title": "flyrank", "version": VERSION},
        "servers": [{"url": "."}],  # beside this document, whatever prefix a proxy gives it
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": _SCHEMES},
    }


def _refine_examples(schema: dict[str, Any]) -> None:
    """Adds the rule that its type cannot state, and spells its tuple so that all tools read it."""
    schema["oneOf"] = [
        {"required": [name], "properties": {name: {"not": {"type": "null"}}}}
        for name in api.Example.__struct_fields__[:5]
    ]
    crop = next(each for each in schema["properties"]["crop"]["anyOf"] if "prefixItems" in each)
    crop["items"] = crop.pop("prefixItems")[0]


def _is_message(kind: Any) -> bool:
    """Or an optional one."""
    return any(hasattr(each, "__struct_fields__") for each in (kind, *get_args(kind)))


def _not_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query string leaves a parameter out, and has no null."""
    choices = schema.get("anyOf", [schema])
    return dict(next(each for each in choices if each.get("type") != "null"))
