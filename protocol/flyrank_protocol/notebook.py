"""Results as thumbnails, for a notebook."""

import base64
import html
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import json
from msgspec.structs import replace

from flyrank_protocol import api
from flyrank_protocol.errors import FlyrankError
from flyrank_protocol.times import clock

SHOWN = 24


class Gallery(list[api.Result]):
    """A list of results, whose first `shown` a notebook draws."""

    def __init__(
        self, results: Iterable[api.Result], thumbnail: Callable[[int], bytes], shown: int = SHOWN
    ) -> None:
        super().__init__(results)
        self._thumbnail, self._shown = thumbnail, shown

    def __reduce__(self) -> tuple[type, tuple[list[api.Result]]]:
        return list, (list(self),)

    def _repr_html_(self) -> str:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as threads:
            figures = "".join(threads.map(self._figure, self[: self._shown]))
        rest = f"<p>and {len(self) - self._shown:,} more</p>" * (len(self) > self._shown)
        return f'<div style="display:flex;flex-wrap:wrap;gap:8px">{figures}</div>{rest}'

    def _figure(self, result: api.Result) -> str:
        """Inline, since the browser may not reach the server, and a notebook gets passed around."""
        path = html.escape(result.path)
        picture = f'<div style="max-width:160px;overflow-wrap:anywhere">{path}</div>'
        with suppress(FlyrankError):
            if result.signature:
                source = base64.b64encode(self._thumbnail(result.item)).decode()
                picture = (
                    f'<img src="data:image/jpeg;base64,{source}" alt="{path}" title="{path}" '
                    'style="height:120px;max-width:320px;object-fit:contain">'
                )
        facts = [f"item {result.item}", f"{result.score:.2f}"]
        facts += [] if result.start is None else [clock(result.start)]
        caption = f'<figcaption style="font-size:smaller">{" · ".join(facts)}</figcaption>'
        return f'<figure style="margin:0">{picture}{caption}</figure>'


class Ranking(api.Ranking, frozen=True):
    """One that a notebook draws."""

    @classmethod
    def read(cls, content: bytes, thumbnail: Callable[[int], bytes]) -> Ranking:
        ranking = json.decode(content, type=cls)
        return replace(ranking, results=Gallery(ranking.results, thumbnail))

    def _repr_html_(self) -> str | None:
        return self.results._repr_html_() if isinstance(self.results, Gallery) else None
