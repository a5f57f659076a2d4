"""The bodies of the API's requests and replies. docs/api.md explains them."""

import math
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from flyrank_protocol.errors import FlyrankError
from flyrank_protocol.limits import MAX_DIMENSION, MAX_EXAMPLES, MAX_K, MAX_TERMS

THUMBNAIL_SIDE = 400

ItemId = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Count = Annotated[int, Meta(ge=1, le=MAX_K)]
Kind = Literal["photo", "video", "vector"]
Cell = bool | int | float | str
ColumnType = Literal["boolean", "integer", "number", "date", "text"]
Budget = Annotated[float, Meta(gt=0, le=86_400)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Crop = tuple[Fraction, Fraction, Fraction, Fraction]  # left, top, right and bottom
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Words = Annotated[str, Meta(max_length=8192)]
Unwanted = Annotated[list[Words], Meta(max_length=MAX_TERMS)]
Dropped = Annotated[list[Words], Meta(max_length=MAX_EXAMPLES)]
Cutoff = Annotated[float, Meta(ge=-1e30, le=1e30)]
Show = Literal["all", "matches", "labels"]
Order = Literal["score", "newest", "oldest"]
Operator = Literal["=", "!=", "<", "<=", ">", ">=", "contains"]


def has_area(crop: Crop | None) -> bool:
    return crop is None or min(crop[2] - crop[0], crop[3] - crop[1]) > 1e-9


class Example(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Exactly one of the first five."""

    item: ItemId | None = None
    url: str | None = None
    image: bytes | None = None
    vector: Annotated[list[float], Meta(max_length=MAX_DIMENSION)] | None = None
    key: Name | None = None  # of one that the query has, or had
    crop: Crop | None = None
    title: Words | None = None

    def __post_init__(self) -> None:
        kinds = self.item, self.url, self.image, self.vector, self.key
        if sum(each is not None for each in kinds) != 1:
            raise ValueError("An example needs exactly one of item, url, image, vector and key")
        if not has_area(self.crop):
            raise ValueError("A crop is left, top, right and bottom, and needs some area")


Examples = Annotated[list[Example], Meta(max_length=MAX_EXAMPLES)]


class Condition(Struct, frozen=True, forbid_unknown_fields=True):
    column: Words
    op: Operator
    value: Cell | None  # null stands for an empty cell

    def __post_init__(self) -> None:
        if isinstance(self.value, float) and not math.isfinite(self.value):
            raise ValueError("A number cannot be NaN or infinite")


class Filter(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An item must pass every part, and lie in one of the folders."""

    folders: Annotated[tuple[Words, ...], Meta(max_length=200)] = ()
    since: Words | None = None
    until: Words | None = None
    kind: Literal["photo", "video"] | None = None
    where: Annotated[tuple[Condition, ...], Meta(max_length=MAX_TERMS)] = ()
    new: bool = False


class Query(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Needs text, a positive or a concept."""

    text: str | None = None
    positives: Examples = []
    negatives: Examples = []
    web: bool = False
    k: Count = 100
    budget: Budget | None = None
    unwanted: Unwanted = []
    dropped: Dropped = []  # the URLs of web examples that are not to be used
    filter: Filter | None = None
    cutoff: Cutoff | None = None
    show: Show = "all"
    order: Order = "score"
    fold: bool = False
    concept: Name | None = None  # its id or name
    keep: bool = True  # whether a live query's changes are stored


class QueryChange(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Each field that is present replaces the query's. The last three change single labels."""

    text: str | UnsetType | None = UNSET
    positives: Examples | UnsetType = UNSET
    negatives: Examples | UnsetType = UNSET
    web: bool | UnsetType = UNSET
    k: Count | UnsetType = UNSET
    budget: Budget | UnsetType | None = UNSET
    unwanted: Unwanted | UnsetType = UNSET
    dropped: Dropped | UnsetType = UNSET
    filter: Filter | UnsetType | None = UNSET
    cutoff: Cutoff | UnsetType | None = UNSET
    show: Show | UnsetType = UNSET
    order: Order | UnsetType = UNSET
    fold: bool | UnsetType = UNSET
    tick: Examples = []
    cross: Examples = []
    clear: Examples = []


class Problem(Struct, frozen=True):
    code: str
    message: str

    @classmethod
    def of(cls, error: FlyrankError) -> Problem:
        return cls(error.code, str(error))


class ErrorReply(Struct, frozen=True):
    error: Problem


class Result(Struct, frozen=True, omit_defaults=True, gc=False):
    item: int
    path: str
    score: float
    signature: str | None = None  # opens the item's thumbnail and file, if it has them
    path_bytes: bytes | None = None  # only for a path that is not UTF-8
    start: float | None = None  # a moment's, in seconds
    end: float | None = None
    offline: bool = False
    date: str | None = None  # only in an order by date
    more: int = 0  # how many others are folded into it


class Results(Struct, frozen=True):
    results: list[Result]


class Level(Struct, frozen=True):
    cutoff: float
    count: int  # about


class Matches(Struct, frozen=True):
    cutoff: float | None  # null if nothing matches
    count: int
    exact: bool  # or else the count is an estimate
    basis: Literal["guess", "labels", "user"]
    note: str | None
    new: int | None  # since the saved concept was last seen; an estimate if the count is
    total: int  # of the items that pass the filter
    levels: list[Level]  # other cut-offs, falling


class Weights(Struct, frozen=True):
    """`vectors @ w + b` gives the scores."""

    w: list[float]
    b: float
    cutoff: float | None
    model: str | None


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
    concept: str | None = None
    matches: Matches | None = None  # only if the results are the matches
    coverage: float | None = None  # the share of the collection, only while a shard is missing


class Page(Struct, frozen=True, omit_defaults=True):
    query: str
    revision: int
    offset: int
    results: list[Result]
    grown: dict[str, int] = {}  # the new `more` of earlier pages' tiles, by item


class Concept(Struct, frozen=True):
    concept: str
    name: str | None  # null for a draft
    text: str | None
    ticks: int
    crosses: int
    changed: str  # ISO 8601


class Concepts(Struct, frozen=True):
    concepts: list[Concept]


class Naming(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name


class ConceptChange(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: Name | None = None
    seen: bool = False  # nothing that the collection holds now is new any more


class Credit(Struct, frozen=True, omit_defaults=True):
    author: str | None = None
    licence: str | None = None
    page: str | None = None


class Label(Struct, frozen=True, omit_defaults=True):
    """An example that a live query has."""

    key: str
    positive: bool
    state: Literal["used", "pending", "failed"]
    title: str
    item: int | None = None
    signature: str | None = None  # the item's
    picture: bool = False  # the query can show it
    url: str | None = None
    web: bool = False  # the provider found it, and `dropped` removes it
    credit: Credit | None = None
    reason: str | None = None


class QueryState(Struct, frozen=True):
    query: str
    revision: int
    fields: Query  # all but the examples
    labels: list[Label]
    concept: Concept | None
    edited: bool  # its words, filter or cut-off differ from the saved concept's
    signature: str  # opens its pictures and exports


class Asking(Struct, frozen=True, forbid_unknown_fields=True):
    count: Annotated[int, Meta(ge=1, le=200)] = 10


class LeftOut(Struct, frozen=True):
    line: int
    reason: str


class SheetLabels(Struct, frozen=True):
    positives: list[Example]
    negatives: list[Example]
    left_out: list[LeftOut]


class Folders(Struct, frozen=True):
    folders: list[str]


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
    reads_text: bool
    codes: str
    row_bytes: int  # of the codes, or of the vectors that an exact search reads
    indexing: Indexing | None = None
    workers: dict[str, Worker] = {}
    provider: str | None = None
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
