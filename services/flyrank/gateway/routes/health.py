"""How the server is doing."""

import prometheus_client
from msgspec.structs import replace

from flyrank.core.runtime.settings import Settings
from flyrank.gateway import metrics
from flyrank.gateway.backend import Backend
from flyrank.gateway.routes.table import Media, Route
from flyrank_protocol import api
from flyrank_protocol.errors import Unavailable


class HealthRoutes:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._settings = settings.shown()
        self._library, self._roster = backend.library, backend.workers.roster
        self._provider = backend.finder.name

    def routes(self) -> list[Route]:
        return [
            Route("GET /v1/status", self.status),
            Route("GET /healthz", self.health, access="open"),
            Route("GET /metrics", self.metrics, "text/plain", access="open"),
        ]

    async def status(self) -> api.Status:
        """The collection, the workers, and how far indexing is."""
        return replace(
            self._library.status(),
            settings=self._settings,
            provider=self._provider,
            indexing=self._roster.indexing,
            workers=self._roster.describe(),
        )

    async def health(self) -> api.Health:
        """200 once every worker has reported ready, and 503 until then."""
        if not self._roster.ready.is_set():
            raise Unavailable(f"Still waiting for the {', '.join(self._roster.awaited())}.")
        return api.Health(ready=True)

    async def metrics(self) -> Media:
        """Prometheus metrics for the whole pipeline."""
        metrics.ITEMS.set(self._library.latest().count)
        self._roster.measure()
        return Media(
            prometheus_client.generate_latest(), "text/plain; version=0.0.4; charset=utf-8"
        )
