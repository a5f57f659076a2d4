import logging
import os
import threading
import time
from contextlib import closing

from msgspec.structs import replace

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.runtime.device import take_device
from flyrank.core.runtime.settings import Settings
from flyrank.core.runtime.worker import Send, Service
from flyrank.indexer.embedder import LocalEmbedder
from flyrank.indexer.intake import Intake
from flyrank.indexer.survey import Request, Survey, survey
from flyrank.indexer.watching import Watcher
from flyrank.indexer.writing import storage
from flyrank.indexer.writing.writer import open_writer
from flyrank_protocol.api import Indexing
from flyrank_protocol.errors import FlyrankError
from flyrank_protocol.messages import GiveWay, IndexingProgress, Job, Message

_LONGEST_PAUSE = 1.0  # seconds between batches, so that a stream of queries cannot stop indexing
_REST_FOR_A_SCAN = 4  # times its length, so that a folder that never rests cannot hog the disk
_LOOK_SECONDS = 1.0

log = logging.getLogger(__name__)


class Indexer(Service[Job]):
    """Beside a server: keeps the collection in step with its folders."""

    def __init__(self, settings: Settings, send: Send, request: Request) -> None:
        self._settings, self._send = settings, send
        self._request = request  # empty, once the catalogue has it
        self._device = take_device(settings, "indexer")
        self._progress = Indexing(running=True)
        self._quiet = threading.Event()
        self._quiet.set()
        self._earliest = self._latest = 0.0  # for the next scan
        self._recovered = False
        threading.Thread(target=self._run, daemon=True).start()

    def device(self) -> str:
        return self._device

    def notice(self, message: Message) -> None:
        if isinstance(message, GiveWay):
            (self._quiet.clear if message.busy else self._quiet.set)()

    def tick(self) -> None:
        self._send(IndexingProgress(self._progress))

    def _run(self) -> None:
        os.nice(19)  # inherited by the model's threads and the decoders
        layout = Layout(self._settings.collection)
        self._catalogue, self._watcher = Catalogue(layout), Watcher(layout.folder)
        spec = layout.read_manifest().model
        self._model = spec and LocalEmbedder(spec, self._device, self._settings)
        while True:
            self._watch()
            if self._is_due():
                self._catch_up()
            elif self._watcher.changed.wait(_LOOK_SECONDS):
                time.sleep(max(self._earliest - time.monotonic(), 0))

    def _watch(self) -> None:
        """Another command may have added a folder, or forgotten one."""
        roots = [*self._catalogue.roots(), *self._request.folders]
        self._watcher.watch(roots, self._request.with_stored_rules(self._catalogue))

    def _is_due(self) -> bool:
        now = time.monotonic()
        return now >= self._latest or (now >= self._earliest and self._watcher.changed.is_set())

    def _catch_up(self) -> None:
        problem = None
        try:
            found = self._scan(self._catalogue)
            while not (found.is_idle and self._recovered) and not self._index(found):
                found = self._scan(self._catalogue)
        except FlyrankError as error:
            self._recovered, problem = False, str(error)
            if problem != self._progress.problem:
                log.warning("%s", problem)
        self._progress = replace(self._progress, running=False, seconds_left=None, problem=problem)
        self.tick()

    def _scan(self, catalogue: Catalogue) -> Survey:
        self._watch()
        self._watcher.changed.clear()
        started = time.monotonic()
        found = survey(catalogue, self._request, everywhere=True)
        now = time.monotonic()
        self._earliest = now + _REST_FOR_A_SCAN * (now - started)
        self._latest = max(now + self._settings.rescan_seconds, self._earliest)
        return found

    def _index(self, found: Survey) -> bool:
        """False if it stopped, to let another writer have its turn."""
        self._progress = Indexing(running=True)
        with open_writer(self._settings.collection) as writer:
            self._recovered = True
            if not self._model:
                return True
            intake = Intake(writer, self._model)
            current = found.commits == writer.catalogue.commits()
            intake.take(found if current else self._scan(writer.catalogue))
            self._request = Request()
            with closing(intake.run()) as steps:
                for self._progress in steps:
                    self._quiet.wait(_LONGEST_PAUSE)
                    if storage.is_awaited(self._settings.collection):
                        writer.commit()
                        return False
                    if self._is_due():
                        intake.take(self._scan(writer.catalogue))
        if count := intake.summary.embedded:
            log.info("indexed %s new file%s", f"{count:,}", "s" * (count != 1))
        return True
