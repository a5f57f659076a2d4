"""Tells when the folders may have changed."""

import logging
import os
import re
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import watchfiles

from flyrank.core.collection.schema import as_folder, as_path
from flyrank.indexer.rules import Rules

_QUIET_MS = 300  # a copy of many files becomes one change
_LONGEST_MS = 3000

Identities = dict[str, tuple[int, int]]

log = logging.getLogger(__name__)


class Watcher:
    """Events are only hints. What changed is always found by a scan."""

    def __init__(self, collection: Path) -> None:
        self.changed = threading.Event()
        self._own = as_folder(bytes(collection.resolve()))
        self._rules = Rules([])
        self._roots = self._watched = frozenset[bytes]()
        self._caught_up = threading.Condition()
        self._complained = False
        threading.Thread(target=self._run, daemon=True).start()

    def watch(self, roots: Sequence[bytes], rules: Rules) -> None:
        """Returns once the roots are watched, so that a scan after it misses nothing."""
        self._roots, self._rules = frozenset(roots), rules
        with self._caught_up:
            self._caught_up.wait_for(lambda: self._watched == self._roots)

    def _run(self) -> None:
        while True:
            roots = self._roots
            found = _identities(roots)
            try:
                if found:
                    self._follow(roots, found)
                    continue
            except (OSError, RuntimeError) as error:
                if "Unable to decode path" in str(error):  # an event, for a name that is not UTF-8
                    self._begin(roots)
                    continue
                if not self._complained:
                    log.warning("the folders cannot be watched (%s), and are only rescanned", error)
                self._complained = True
            self._begin(roots)
            while roots == self._roots and _identities(roots) == found:
                time.sleep(_QUIET_MS / 1000)

    def _follow(self, roots: frozenset[bytes], found: Identities) -> None:
        """Until the roots are others, or one is mounted, unmounted or replaced."""
        # Other events keep its timeout away, so they are filtered here and not by it.
        events = watchfiles.watch(
            *map(_watchable, found),
            watch_filter=None,
            step=_QUIET_MS,
            debounce=_LONGEST_MS,
            rust_timeout=_QUIET_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        with closing(events):
            for number, changes in enumerate(events):
                if number == 0:
                    self._begin(roots)
                if any(self._matters(os.fsencode(path)) for _, path in changes):
                    self.changed.set()
                deleted = {path for change, path in changes if change == watchfiles.Change.deleted}
                if roots != self._roots or _identities(roots) != found or deleted & found.keys():
                    return

    def _begin(self, roots: frozenset[bytes]) -> None:
        self.changed.set()  # anything may have happened while nothing watched
        with self._caught_up:
            self._watched = roots
            self._caught_up.notify_all()

    def _matters(self, path: bytes) -> bool:
        folder = as_folder(path)
        return not folder.startswith(self._own) and self._rules.reach(self._roots, folder)


def _watchable(root: str) -> str:
    """watchfiles takes only UTF-8, so a root of another name is watched from above."""
    odd = re.search("[\udc80-\udcff]", root)
    return os.path.dirname(root[: odd.start()]) if odd else root


def _identities(roots: frozenset[bytes]) -> Identities:
    found = {}
    for root in roots:
        with suppress(OSError):
            status = os.stat(root)
            found[os.fsdecode(as_path(root))] = status.st_dev, status.st_ino
    return found
