"""Which codes a collection can have, and which it has chosen."""

from typing import Literal, NamedTuple

import msgspec

from flyrank_protocol.errors import BadInput

MAX_CODED_DIMENSION = 8192  # fitting takes its square in memory, and its cube in time
FEWEST_LEARNT_FROM = 256  # rows, for published codes: a sub-quantiser has that many centres
MOST_LABELLED = 4000  # points for a supervised hash function, which weighs every pair
_USUAL_BITS = 128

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

    @property
    def sample_rows(self) -> int:
        """The most that published codes are fitted to."""
        return 8_000 if self.is_binary else 40_000


def completed(given: Choice, count: int, dimension: int) -> Choice:
    """With its defaults filled in, provided that it suits so many rows."""
    kind, method = given.kind, PUBLISHED.get(given.kind, Method())
    for flag, is_given, applies in [
        ("--bits", given.bits, method.module and not method.bits),
        ("--circulant", given.circulant, method.has_svms),
        ("--labels", given.labels is not None, method.supervised),
        ("--no-rescore", not given.rescore, kind in PUBLISHED),
    ]:
        if is_given and not applies:
            raise BadInput(f"{flag} does not apply to {kind} codes.")
    if kind != "exact" and dimension > MAX_CODED_DIMENSION:
        raise BadInput(f"Codes take up to {MAX_CODED_DIMENSION} dimensions, not {dimension}.")
    if kind not in PUBLISHED:
        return given
    if count < FEWEST_LEARNT_FROM:
        raise BadInput(
            f"{kind} codes are learnt from {FEWEST_LEARNT_FROM} items or more, not {count}."
        )
    if method.dimensions:
        if dimension % method.dimensions:
            raise BadInput(
                f"{kind} needs a dimension that {method.dimensions} divides, not {dimension}."
            )
        return given
    if dimension > method.bits > 0:
        raise BadInput(
            f"{kind} expands vectors to {method.bits} bits, and these have {dimension} dimensions."
        )
    if not method.bits and dimension < 8:
        raise BadInput(f"{kind} needs vectors of 8 dimensions or more, not {dimension}.")
    bits = method.bits or given.bits or min(_USUAL_BITS, dimension // 8 * 8)
    if not method.bits and (bits % 8 or not 0 < bits <= dimension):
        raise BadInput(
            f"--bits must be a multiple of 8, up to the vectors' {dimension} dimensions."
        )
    return Choice(kind, bits, given.circulant or kind == "circulant", given.labels, given.rescore)
