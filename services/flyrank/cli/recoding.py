"""`flyrank recode`."""

from flyrank.cli.terminal import counted
from flyrank.core.collection.choice import Choice, completed
from flyrank.core.collection.rows import Rows
from flyrank.core.runtime.settings import Settings
from flyrank.indexer import opening
from flyrank.indexer.writing.writer import open_writer


def recode(settings: Settings, given: Choice) -> None:
    opening.open_existing(settings)
    with open_writer(settings.collection) as writer:
        count = Rows(writer.layout, writer.manifest).count
        writer.recode(completed(given, count, writer.manifest.dimension))
        state = writer.catalogue.status(writer.manifest, writer.rows().count)
    later = f"; {given.kind} codes come once it is larger" * (state.codes != given.kind)
    print(f"The codes are {state.codes}, with {counted(state.row_bytes, 'byte')} a row{later}.")
