"""Everything that crosses the bus. docs/protocol.md says who sends what to whom.

Arrays travel as little-endian bytes: vectors and scores as float32, item ids as int64.
"""

from collections.abc import Callable

from msgspec import Struct, msgpack

from flyrank_protocol.api import Indexing


class Job(Struct, frozen=True, tag=True, kw_only=True):
    """One piece of the gateway's work, at any point on its route."""

    job: int = 0  # given by the gateway, new for each attempt
    instance: str | None = None  # if given, any other instance of the worker drops the job
    seconds: dict[str, float] = {}  # each stage on the route adds its own duration


class Download(Job, frozen=True):
    url: str


class Decode(Job, frozen=True):
    image: bytes


class MakeThumbnail(Job, frozen=True):
    path: bytes
    start: int | None = None  # a moment's, in milliseconds
    position: int | None = None  # of its frame in the file


class EmbedPixels(Job, frozen=True):
    pixels: bytes  # RGB rows, at the model's size


class EmbedText(Job, frozen=True):
    text: str


class Train(Job, frozen=True):
    """A whole query. Each side's examples are sorted by key."""

    text: bytes | None
    positives: bytes
    negatives: bytes
    outside: list[int]  # the positives that are not items of the collection
    excluded: bytes
    limit: int


class Select(Job, frozen=True):
    """Asks for the `limit` best items by `vector @ weights + bias`."""

    weights: bytes
    bias: float
    excluded: bytes
    limit: int


class Embedded(Job, frozen=True):
    vector: bytes
    cut: bool = False  # the text was longer than the model reads


class Thumbnail(Job, frozen=True):
    jpeg: bytes


class Selected(Job, frozen=True):
    items: bytes
    scores: bytes
    weights: bytes
    bias: float
    generation: int


class Failed(Job, frozen=True):
    reason: str
    again: bool = False  # the server asked to be tried later


class Downloaded(Struct, frozen=True, tag=True):
    """The connection is over, however it went, so the host's permit is free."""

    job: int
    size: int
    retry_after: float | None = None


class Cancel(Struct, frozen=True, tag=True):
    job: int


class GiveWay(Struct, frozen=True, tag=True):
    """Tells the indexer whether any query is unsettled."""

    busy: bool


class Heartbeat(Struct, frozen=True, tag=True):
    """Sent only once the worker is ready. A new `instance` means that it was restarted."""

    worker: str
    instance: str
    pid: int
    device: str


class IndexingProgress(Struct, frozen=True, tag=True):
    progress: Indexing


Request = Download | Decode | MakeThumbnail | EmbedPixels | EmbedText | Train | Select
Reply = Embedded | Thumbnail | Selected | Failed
Message = Request | Reply | Downloaded | Cancel | GiveWay | Heartbeat | IndexingProgress

encode = msgpack.encode
decode: Callable[[bytes], Message] = msgpack.Decoder(Message).decode
