"""A decoded frame as a player would show it."""

from datetime import datetime
from typing import Any, Literal

import av
import numpy as np
from PIL import Image

from flyrank.core.media import colour
from flyrank.core.media.picture import Picture

_HDR_CURVES: dict[int, Literal["pq", "hlg"]] = {16: "pq", 18: "hlg"}
_ORIENTATIONS = {  # EXIF's, by the signs in the display matrix
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class Screen:
    def __init__(self, stream: Any, least: int, taken: datetime | None) -> None:
        self._stream, self._least, self._taken = stream, least, taken
        self._graphs: dict[tuple[Any, ...], Any] = {}

    def show(self, frame: Any) -> Picture:
        curve = _HDR_CURVES.get(frame.color_trc)
        # A broadcast changes its size and its scanning as it goes.
        kind = frame.width, frame.height, frame.format.name, frame.interlaced_frame, curve
        if kind not in self._graphs:
            self._graphs = {kind: self._graph(frame, "rgb48le" if curve else "rgb24")}
        self._graphs[kind].vpush(frame)
        pixels = self._graphs[kind].vpull().to_ndarray()
        image = colour.tone_map(pixels, curve) if curve else Image.fromarray(pixels)
        aspect = self._stream.sample_aspect_ratio or self._stream.codec_context.sample_aspect_ratio
        size = max(round(frame.width * (aspect or 1)), 1), frame.height
        return Picture(image, size, _orientation(frame), taken=self._taken)

    def _graph(self, frame: Any, pixel_format: str) -> Any:
        graph = av.filter.Graph()
        graph.threads = 1
        source = graph.add_buffer(
            width=frame.width, height=frame.height, format=frame.format, time_base="1/1000000"
        )
        # The two fields are two instants, and together they would show all that moves twice.
        fields = [graph.add("field", "top")] if frame.interlaced_frame else []
        size = f"w=min(iw\\,{self._least}):h=min(ih\\,{self._least})"
        scale = graph.add("scale", f"{size}:flags=area+accurate_rnd+full_chroma_int")
        ending = graph.add("format", pixel_format), graph.add("buffersink")
        graph.link_nodes(source, *fields, scale, *ending).configure()
        return graph


def _orientation(frame: Any) -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
    signs = np.rint(corner / max(np.abs(corner).max(), 1)).astype(int)
    return _ORIENTATIONS.get(tuple(signs.tolist()), 1)
