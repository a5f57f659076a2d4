"""The bodies of the HTTP API. docs/api.md explains them."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

MAX_K = 10_000
MAX_EXAMPLES = 5_000
MAX_BODY_BYTES = 256 * 2**20

ItemId = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Count = Annotated[int, Meta(ge=1, le=MAX_K)]
Kind = Literal["photo", "video", "vector"]
Cell = bool | int | float | str
ColumnType = Literal["boolean", "integer", "number", "date", "text"]
Budget = Annotated[float, Meta(gt=0, le=86_400)]


class Example(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Exactly one of the four."""

    item: ItemId | None = None
    url: str | None = None
    image: bytes | None = None
    vector: list[float] | None = None

    def __post_init__(self) -> None:
        if [self.item, self.url, self.image, self.vector].count(None) != 3:
            raise ValueError("An example needs exactly one of item, url, image and vector")


Examples = Annotated[list[Example], Meta(max_length=MAX_EXAMPLES)]


class Query(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Needs text or a positive."""

    text: str | None = None
    positives: Examples = []
    negatives: Examples = []
    web: bool = False
    k: Count = 100
    budget: Budget | None = None


class QueryChange(Struct, frozen=True, forbid_unknown_fields=True):
    """Each field that is present replaces the query's."""

    text: str | UnsetType | None = UNSET
    positives: Examples | UnsetType = UNSET
    negatives: Examples | UnsetType = UNSET
    web: bool | UnsetType = UNSET
    k: Count | UnsetType = UNSET
    budget: Budget | UnsetType | None = UNSET


class Problem(Struct, frozen=True):
    code: str
    message: str


class ErrorReply(Struct, frozen=True):
    error: Problem


class Result(Struct, frozen=True, omit_defaults=True):
    item: int
    path: str
    score: float
    signature: str | None = None  # opens the item's thumbnail and file, if it has them
    path_bytes: bytes | None = None  # only for a path that is not UTF-8
    start: float | None = None  # a moment's, in seconds
    end: float | None = None
    offline: bool = False


class FailedExample(Struct, frozen=True):
    example: str
    reason: str


class ExampleCounts(Struct, frozen=True):
    used: int
    pending: int
    failed: list[FailedExample]


class Ranking(Struct, frozen=True, omit_defaults=True):
    query: str
    revision: int
    settled: bool
    results: list[Result]
    examples: ExampleCounts
    seconds: dict[str, float]
    notes: list[str]
    error: Problem | None = None


class Page(Struct, frozen=True):
    query: str
    revision: int
    offset: int
    results: list[Result]


class Item(Struct, frozen=True):
    item: int
    path: str
    paths: list[str]
    signature: str | None
    path_bytes: bytes | None
    start: float | None
    end: float | None
    offline: bool
    kind: Kind
    width: int | None
    height: int | None
    file_bytes: int | None
    date: str | None  # ISO 8601, from a bare year down to seconds
    columns: dict[str, Cell]


class ItemVector(Struct, frozen=True):
    item: int
    vector: list[float]


class Indexing(Struct, frozen=True):
    """How far the server's indexer is. `total` is null while it is still listing the folders."""

    running: bool
    done: int = 0
    total: int | None = None
    per_second: float | None = None
    seconds_left: float | None = None
    problem: str | None = None
    moments: int = 0  # new ones; a long video is only one of the files


class Worker(Struct, frozen=True):
    pid: int
    device: str


class Offline(Struct, frozen=True):
    """A folder or file that is out of reach. Its items stay."""

    path: str
    reason: str
    files: int


class Status(Struct, frozen=True):
    items: int
    skipped: int
    waiting: dict[str, int]  # how many of the skipped files need an extra, by what to do about it
    folders: list[str]
    offline: list[Offline]
    columns: dict[str, ColumnType]
    model: str | None
    dimension: int
    codes: str
    indexing: Indexing | None = None
    workers: dict[str, Worker] = {}
    settings: dict[str, str] = {}  # the server's, by their variables


class Health(Struct, frozen=True):
    ready: bool


class Announcement(Struct, frozen=True):
    """`gateway.json`: how to reach the server that has a collection open."""

    url: str
    token: str
    tcp: str | None = None

    @property
    def link(self) -> str:
        return f"{self.url}/#token={self.token}"
