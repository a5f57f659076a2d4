"""Everything that crosses the bus. docs/protocol.md says who sends what to whom.

Arrays travel as little-endian bytes: vectors and scores as float32, item ids as int64.
"""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Struct, msgpack

from flyrank_protocol.api import Crop, Indexing
from flyrank_protocol.errors import Cause

Whole = Annotated[int, Meta(ge=0, le=2**62)]
Positive = Annotated[int, Meta(ge=1, le=2**20)]
Finite = Annotated[float, Meta(ge=-1e30, le=1e30)]


class Job(Struct, frozen=True, tag=True, kw_only=True):
    """One piece of the gateway's work, at any point on its route."""

    job: int = 0  # given by the gateway, new for each attempt
    query: str = ""  # workers take queries in turns, and logs name them
    instance: str | None = None  # if given, any other instance of the worker drops the job
    seconds: dict[str, float] = {}  # each stage on the route adds its own duration

    def envelope(self) -> dict[str, Any]:
        """What the job's next form takes over from this one."""
        return {"job": self.job, "query": self.query, "seconds": self.seconds}


class Frame(Struct, frozen=True):
    """Where an item's picture lies."""

    path: bytes
    start: Whole | None = None  # a moment's, in milliseconds
    position: int | None = None  # of its frame in the file


class Fetch(Job, frozen=True, kw_only=True):
    """An example, on its way to becoming pixels."""

    crop: Crop | None = None
    keep: bool = False  # a JPEG of it is wanted too
    featurizer: str = "featurizer"  # the one that is to get them


class Download(Fetch, frozen=True):
    url: str


class Decode(Fetch, frozen=True):
    image: bytes | Frame


class MakePicture(Job, frozen=True):
    frame: Frame
    side: Positive


class MakeClip(Job, frozen=True):
    frame: Frame
    milliseconds: Positive


class EmbedPixels(Job, frozen=True):
    pixels: bytes  # RGB rows, at the model's size
    jpeg: bytes | None = None
    featurizer: str = "featurizer"


class EmbedText(Job, frozen=True):
    text: str


class Train(Job, frozen=True):
    """A whole query. Each side's examples are sorted by key."""

    text: bytes | None
    positives: bytes
    negatives: bytes
    outside: list[Whole]  # the positives that are not items of the collection
    excluded: bytes
    limit: Whole
    unwanted: bytes = b""
    within: bytes | None = None


class Select(Job, frozen=True):
    """Asks for the `limit` best items by `vector @ weights + bias`."""

    weights: bytes
    bias: Finite
    excluded: bytes
    limit: Whole
    within: bytes | None = None  # one bit for each item id
    least: Finite | None = None  # the lowest score that is wanted
    sample: Whole = 0  # also score this many random items


class Embedded(Job, frozen=True):
    vector: bytes
    cut: bool = False  # the text was longer than the model reads
    jpeg: bytes | None = None
    crops: bytes = b""  # the vectors of a picture's random crops


class Made(Job, frozen=True):
    content: bytes


class Selected(Job, frozen=True):
    """Its scores lack the bias, whose rounding would make ties that shards must merge alike."""

    items: bytes
    scores: bytes
    weights: bytes
    bias: float
    generation: int
    total: int  # of the items that were ranked
    shares: dict[str, float]  # of the collection, by the ranker that it is from
    shards: int  # how many there are, as far as it knows
    sampled_items: bytes = b""
    sampled_scores: bytes = b""


class Failed(Job, frozen=True):
    reason: str
    cause: Cause = "content"
    again: bool = False  # the server asked to be tried later


class Downloaded(Struct, frozen=True, tag=True):
    """The connection is over, however it went, so the host's permit is free."""

    job: int
    size: int
    retry_after: float | None = None


class Cancel(Struct, frozen=True, tag=True):
    job: int
    query: str = ""


class GiveWay(Struct, frozen=True, tag=True):
    """Tells the indexer whether any query is unsettled."""

    busy: bool


class Usage(Struct, frozen=True):
    memory: Whole = 0  # resident bytes that no file backs
    gpu_memory: Whole = 0
    files: Whole = 0
    cpu_seconds: Finite = 0


class Heartbeat(Struct, frozen=True, tag=True):
    """Sent only once the worker is ready. A new `instance` means that it was restarted."""

    worker: str
    instance: str
    pid: int
    device: str
    usage: Usage = Usage()


class IndexingProgress(Struct, frozen=True, tag=True):
    progress: Indexing


Request = Download | Decode | MakePicture | MakeClip | EmbedPixels | EmbedText | Train | Select
Reply = Embedded | Made | Selected | Failed
Message = Request | Reply | Downloaded | Cancel | GiveWay | Heartbeat | IndexingProgress

encode = msgpack.encode
decode: Callable[[bytes], Message] = msgpack.Decoder(Message).decode
