import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from flyrank.core import files
from flyrank.core.runtime.device import choose_device
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service
from flyrank.indexer.folders import check_folder
from flyrank.indexer.indexing import index_folders
from flyrank.indexer.writer import open_writer
from flyrank_protocol.api import Indexing
from flyrank_protocol.errors import FlyrankError
from flyrank_protocol.messages import GiveWay, IndexingProgress, Job, Message

_LONGEST_PAUSE = 1.0  # seconds between batches, so that a stream of queries cannot stop indexing

log = logging.getLogger(__name__)


class Indexer(Service[Job]):
    """Beside a server: one pass over the given folders and the collection's own."""

    def __init__(self, settings: Settings, send: Send, folders: Sequence[Path]) -> None:
        self._send = send
        self._device = choose_device(settings.device)
        self._progress = Indexing(running=True)
        self._quiet = threading.Event()
        self._quiet.set()
        threading.Thread(target=self._run, args=(settings.collection, folders), daemon=True).start()

    def device(self) -> str:
        return self._device

    def notice(self, message: Message) -> None:
        if isinstance(message, GiveWay):
            (self._quiet.clear if message.busy else self._quiet.set)()

    def tick(self) -> None:
        self._send(IndexingProgress(self._progress))

    def _run(self, collection: Path, folders: Sequence[Path]) -> None:
        os.nice(19)  # inherited by the model's threads and the decoders
        problem = None
        try:
            given = [check_folder(folder, collection) for folder in folders]
            with open_writer(collection) as writer:
                roots = given + writer.catalogue.roots()
                summary = index_folders(writer, roots, self._device, self._report)
                skipped = len(writer.catalogue.skipped())
            if summary.away:
                away = ", ".join(map(files.readable, summary.away))
                problem = f"No pictures are in reach in {away}; what was indexed there is kept."
            if self._progress.total:
                note = f"; `flyrank status` lists {skipped:,} skipped" if skipped else ""
                log.info("indexed %s new pictures%s", f"{summary.embedded:,}", note)
        except FlyrankError as error:
            problem = str(error)
        if problem:
            log.warning("%s", problem)
        self._progress = replace(self._progress, running=False, seconds_left=None, problem=problem)
        self.tick()

    def _report(self, progress: Indexing) -> None:
        self._progress = progress
        self._quiet.wait(_LONGEST_PAUSE)
