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
_SCHEMES = {
    "token": {"type": "http", "scheme": "bearer"},
    "signature": {"type": "apiKey", "in": "query", "name": "signature"},
}


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    used = [_message(kind) for route in routes for kind in route.types.values()]
    kinds = [api.ErrorReply, api.ItemId, str, *filter(None, used)]
    references, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    schema_of = dict(zip(kinds, references, strict=True))

    def content(kind: Any, media_type: str | None = None) -> dict[str, Any]:
        if message := _message(kind):
            return {"content": {"application/json": {"schema": schema_of[message]}}}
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
            operation["requestBody"] = {"required": required, **content(body, route.takes)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "flyrank", "version": VERSION},
        "servers": [{"url": "."}],  # beside this document, whatever prefix a proxy gives it
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": _SCHEMES},
    }


def _message(kind: Any) -> type | None:
    """The struct that a type is, or may be."""
    kinds = (each for each in (kind, *get_args(kind)) if isinstance(each, type))
    return next((each for each in kinds if issubclass(each, msgspec.Struct)), None)


def _not_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A query string leaves a parameter out, and has no null."""
    choices = schema.get("anyOf", [schema])
    return dict(next(each for each in choices if each.get("type") != "null"))
