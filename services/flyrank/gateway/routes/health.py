"""How the server is doing."""

import prometheus_client
from aiohttp import web
from msgspec.structs import replace

from flyrank.core.runtime.settings import Settings
from flyrank.gateway.backend import Backend
from flyrank.gateway.routes.table import Route, json_response
from flyrank_protocol import api


class HealthRoutes:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._settings = settings.as_environment()
        self._library, self._workers = backend.library, backend.workers

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/v1/status", self.status, api.Status),
            Route("GET", "/healthz", self.health, api.Health, access="open"),
            Route("GET", "/metrics", self.metrics, "text/plain", access="open"),
        ]

    async def status(self, _: web.Request) -> web.Response:
        """The collection, the workers, and how far indexing is."""
        live = {"indexing": self._workers.indexing, "workers": self._workers.describe()}
        return json_response(replace(self._library.status(), settings=self._settings, **live))

    async def health(self, _: web.Request) -> web.Response:
        """200 once every worker has reported ready, and 503 until then."""
        ready = self._workers.ready.is_set()
        return json_response(api.Health(ready), 200 if ready else 503)

    async def metrics(self, _: web.Request) -> web.Response:
        """Prometheus metrics for the whole pipeline."""
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)
