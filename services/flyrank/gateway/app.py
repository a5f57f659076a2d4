"""The web application: the API behind its access check, and the page."""

import logging
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from flyrank.gateway import openapi
from flyrank.gateway.access import Access
from flyrank.gateway.routes.table import Route, json_response
from flyrank_protocol import api
from flyrank_protocol.errors import FlyrankError, TooLarge, Unauthorized

_PAGE = Path(__file__).with_name("page")
_PAGE_FILES = {"/": "index.html"} | {f"/{file.name}": file.name for file in _PAGE.iterdir()}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger(__name__)


def make_app(routes: list[Route], access: Access) -> web.Application:
    app = web.Application(middlewares=[_errors], client_max_size=api.MAX_BODY_BYTES)
    app.on_response_prepare.append(_add_headers)
    for route in routes:
        app.router.add_route(route.method, route.path, _guarded(route, access))
    description = openapi.describe(routes)

    async def describe(_: web.Request) -> web.Response:
        return json_response(description)

    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(_PAGE / _PAGE_FILES[request.path])

    app.router.add_get("/openapi.json", describe)
    for path in _PAGE_FILES:
        app.router.add_get(path, page)
    return app


def _guarded(route: Route, access: Access) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        signature = request.query.get("signature") if route.access == "signature" else None
        subject = request.match_info.get("item") or request.match_info.get("query", "")
        if not (
            route.access == "open"
            or access.admits(request.headers.get("Authorization", ""))
            or (signature and access.admits_to(subject, signature))
        ):
            raise Unauthorized("This needs the access token from the link that the server printed.")
        return await route.handler(request)

    return handle


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except FlyrankError as error:
        return _error(error.status, error.code, str(error))
    except web.HTTPRequestEntityTooLarge:
        limit = api.MAX_BODY_BYTES // 2**20
        return _error(TooLarge.status, TooLarge.code, f"The body is over the limit of {limit} MB.")
    except web.HTTPError as error:
        code = error.reason.lower().replace(" ", "_")
        response = _error(error.status, code, f"The API has no {request.method} at this path.")
        if allowed := error.headers.get("Allow"):
            response.headers["Allow"] = allowed
        return response
    except web.RequestPayloadError:
        return _error(400, "bad_input", "The body is cut short, or wrongly encoded.")
    except ConnectionError:
        return web.Response(status=499)  # the client has gone, and nobody reads this
    except Exception:
        log.exception("failed to answer %s %s", request.method, request.path)
        return _error(500, "failed", "The server met a bug, which its log describes.")


def _error(status: int, code: str, message: str) -> web.Response:
    response = json_response(api.ErrorReply(api.Problem(code, message)), status)
    response.headers.update(
        {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status, {})
    )
    return response


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
