"""Which codes a collection can have, and which it has chosen."""

from typing import Literal, NamedTuple

import msgspec

Kind = Literal[
    "cells2", "exact", "pq4", "pq8", "ivfpq", "frame1024", "frame2048",
    "itq", "autoencoder", "laplacian", "ilh", "cbe", "circulant",
]  # fmt: skip


class Method(NamedTuple):
    """A published one: a hash function's module, or a quantiser."""

    module: str = ""
    dimensions: int = 0  # for each sub-quantiser
    bits: int = 0  # if they are not the user's to choose
    supervised: bool = False
    has_svms: bool = False


PUBLISHED: dict[str, Method] = {
    "pq4": Method(dimensions=4),
    "pq8": Method(dimensions=8),
    "ivfpq": Method(dimensions=8),
    "frame1024": Method("frame", bits=1024),
    "frame2048": Method("frame", bits=2048),
    "itq": Method("itq"),
    "autoencoder": Method("autoencoder", has_svms=True),
    "laplacian": Method("laplacian", supervised=True, has_svms=True),
    "ilh": Method("ilh", supervised=True, has_svms=True),
    "cbe": Method("cbe"),
    "circulant": Method("autoencoder", has_svms=True),
}


class Choice(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str = "cells2"
    bits: int = 0
    circulant: bool = False
    labels: str | None = None  # a column, or `folders`; with none, the saved concepts
    rescore: bool = True

    @property
    def method(self) -> Method:
        return PUBLISHED[self.kind]

    @property
    def is_binary(self) -> bool:
        return self.kind in PUBLISHED and bool(self.method.module)
