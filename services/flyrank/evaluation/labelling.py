"""Lazy labels for distractors: only what reaches a top K is asked about, and only once.

They are ticks and crosses in the web app, on a small collection with a concept for each class.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from flyrank.core.collection.manifest import Layout
from flyrank.core.concepts.records import Concept, Fields
from flyrank.core.concepts.store import Store
from flyrank.core.runtime.settings import Settings
from flyrank.evaluation.features import Index
from flyrank_protocol import api


class LazyLabels:
    def __init__(self, folder: Path) -> None:
        self.collection, self._links = folder / "labels", folder / "to-label"
        self._wanted: defaultdict[str, dict[bytes, Path]] = defaultdict(dict)
        self._known: dict[str, dict[bytes, bool]] = {}
        if Layout(self.collection).concepts.exists():
            with closing(Store(Layout(self.collection))) as store:
                for each in (store.read(one.concept) for one in store.summaries() if one.name):
                    items = (label for label in each.labels if not label.crop)
                    self._known[each.name or ""] = {e.item[0]: e.positive for e in items if e.item}

    @property
    def waiting(self) -> dict[str, int]:
        return {_concept_name(name): len(wanted) for name, wanted in self._wanted.items()}

    def of(self, name: str, content: bytes, path: Path) -> bool | None:
        """Whether a picture shows a class. If that is not known, it will be asked."""
        if (label := self._known.get(_concept_name(name), {}).get(content)) is None:
            self._wanted[name][content] = path
        return label

    def ask(self, settings: Settings, model: Callable[[], str], index: Index) -> None:
        """Each concept shows only its class's candidates, the likeliest first."""
        folders = {name: self._links.resolve() / _concept_name(name) for name in self._wanted}
        for name, wanted in self._wanted.items():
            folders[name].mkdir(parents=True, exist_ok=True)
            labelled = {content.hex()[:8] for content in self._known.get(folders[name].name, ())}
            for link in filter(Path.is_symlink, folders[name].iterdir()):
                if link.name[:8] not in labelled:  # it has left the top, or is made anew below
                    link.unlink()
            for content, path in wanted.items():
                (link := folders[name] / f"{content.hex()[:8]}-{path.name[-50:]}").unlink(True)
                link.symlink_to(path)
        layout = Layout(self.collection)
        own = None if layout.manifest.exists() else model()
        index(replace(settings, collection=self.collection, model=own), [self._links])
        with closing(Store(layout)) as store:
            for name, folder in folders.items():
                if folder.name not in self._known:
                    # The app opens a concept on its matches, so all must match.
                    query = Fields(name, filter=api.Filter(folders=(folder.name,)), cutoff=-100)
                    store.create(Concept(name=folder.name, query=query, labels=[]))


def _concept_name(name: str) -> str:
    """Which is also that of its folder."""
    return " ".join(re.sub(r"^\.|[/\\]", "_", name[:50]).split())
