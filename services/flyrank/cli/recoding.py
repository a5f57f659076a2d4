"""`flyrank recode`."""

from flyrank.cli.describing import counted
from flyrank.core.collection.choice import PUBLISHED, Choice, Method
from flyrank.core.collection.rows import Rows
from flyrank.core.runtime.settings import Settings
from flyrank.indexer import matching
from flyrank.indexer.recoding import FEWEST_ROWS
from flyrank.indexer.writer import open_writer
from flyrank_protocol.errors import BadInput

_USUAL_BITS = 128


def recode(settings: Settings, given: Choice) -> None:
    matching.open_existing(settings)
    with open_writer(settings.collection) as writer:
        writer.recode(_completed(given, Rows(writer.layout, writer.manifest)))
        state = writer.catalogue.status(writer.manifest, writer.rows().count)
    later = f"; {given.kind} codes come once it is larger" * (state.codes != given.kind)
    print(f"The codes are {state.codes}, with {counted(state.row_bytes, 'byte')} a row{later}.")


def _completed(given: Choice, rows: Rows) -> Choice:
    kind, dimension = given.kind, rows.manifest.dimension
    method = PUBLISHED.get(kind, Method())
    for flag, is_given, applies in [
        ("--bits", given.bits, method.module and not method.bits),
        ("--circulant", given.circulant, method.has_svms),
        ("--labels", given.labels is not None, method.supervised),
        ("--no-rescore", not given.rescore, kind in PUBLISHED),
    ]:
        if is_given and not applies:
            raise BadInput(f"{flag} does not apply to {kind} codes.")
    if kind not in PUBLISHED:
        return given
    if rows.count < FEWEST_ROWS:
        raise BadInput(
            f"{kind} codes are learnt from {FEWEST_ROWS} items or more, not {rows.count}."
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
