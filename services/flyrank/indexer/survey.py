"""How folders differ from the catalogue. It reads no file, writes nothing, and starts quickly."""

import json
import os
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.schema import UNDER, as_folder, split, under
from flyrank.core.media import formats
from flyrank.indexer.folders import Listing, Stamp, check_folder, locate, mark, walk
from flyrank.indexer.rules import Rule, Rules

_IS_MEDIA = "(key IS NOT NULL OR reason IS NOT NULL)"
_DUE = """(CASE WHEN reason IS NULL THEN 0
           ELSE :retry OR coalesce(needs, '') IN (SELECT value FROM json_each(:arrived)) END)"""


class Request(NamedTuple):
    """What a user asks to have indexed. With no folders, it is about all of the collection's."""

    folders: Sequence[bytes] = ()
    exclude: Sequence[str] = ()
    include: Sequence[str] = ()
    retry: bool = False  # read the skipped files again

    @classmethod
    def of(
        cls,
        folders: Sequence[Path] | None,
        exclude: Sequence[str] | None,
        include: Sequence[str] | None,
        retry: bool = False,
    ) -> Request:
        return cls([*map(locate, folders or ())], exclude or (), include or (), retry)

    def rules(self, roots: Sequence[bytes]) -> list[Rule]:
        return [
            Rule(folder, os.fsencode(glob), include)
            for folder in self.folders or roots
            for globs, include in ((self.exclude, False), (self.include, True))
            for glob in globs
        ]

    def with_stored_rules(self, catalogue: Catalogue | None) -> Rules:
        stored, roots = (_stored_rules(catalogue), catalogue.roots()) if catalogue else ([], [])
        return Rules(stored + self.rules(roots))

    def check(self, catalogue: Catalogue | None, collection: Path) -> None:
        """A folder that is indexed already may be away, or empty by now."""
        rules = self.with_stored_rules(catalogue)
        for folder in self.folders:
            if not (catalogue and (folder in catalogue.roots() or catalogue.count_files(folder))):
                check_folder(folder, rules, collection)


@dataclass
class Survey:
    """What must change. A table is None where it is right as it is."""

    commits: int  # the catalogue's, when it was compared
    new_roots: list[bytes]
    new_rules: list[Rule]
    to_read: dict[bytes, Stamp] = field(default_factory=dict)
    gone: list[bytes] = field(default_factory=list)
    mounts: dict[bytes, bool] | None = None
    offline: dict[bytes, tuple[str, int]] | None = None
    unchanged: int = 0

    @property
    def is_idle(self) -> bool:
        changes = self.new_roots or self.new_rules or self.to_read or self.gone
        return not changes and self.mounts is None and self.offline is None


def _stored_rules(catalogue: Catalogue) -> list[Rule]:
    return [Rule(*row) for row in catalogue.database.execute("SELECT * FROM rules ORDER BY rowid")]


def _not_in_force(given: list[Rule], stored: list[Rule]) -> list[Rule]:
    """Later rules win, so one that is given again has to move behind the others."""
    wanted = list({rule[:2]: rule for rule in reversed(given)}.values())[::-1]
    return [] if stored[-len(wanted) :] == wanted else wanted


def survey(catalogue: Catalogue, request: Request, *, everywhere: bool = False) -> Survey:
    """Of the request's folders, and with `everywhere` of the collection's others too."""
    return _Surveyor(catalogue, request, everywhere or not request.folders).run()


class _Surveyor:
    def __init__(self, catalogue: Catalogue, request: Request, everywhere: bool) -> None:
        self._catalogue, self._query = catalogue, catalogue.database.execute
        commits, roots, stored = catalogue.commits(), catalogue.roots(), _stored_rules(catalogue)
        given = request.rules(roots)
        self._rules = Rules(stored + given)
        self._tops = tuple(_outermost([*request.folders, *(roots if everywhere else ())]))
        self._roots = sorted({*request.folders, *(r for r in roots if r.startswith(self._tops))})
        new_roots = [folder for folder in request.folders if not self._rules.reach(roots, folder)]
        self._survey = Survey(commits, new_roots, _not_in_force(given, stored))
        waiting = self._query("SELECT DISTINCT needs FROM files WHERE reason IS NOT NULL")
        arrived = [name for (name,) in waiting if name and formats.is_installed(name)]
        self._again = {"retry": request.retry, "arrived": json.dumps(arrived)}
        self._visited: set[bytes] = set()
        self._unreached: dict[bytes, str] = {}
        self._mounts: dict[bytes, bool] = {}  # whether each is a link
        self._present: dict[bytes, int] = {}  # folders that still hold indexed files, and how many
        self._with_new: list[bytes] = []  # and those with other media

    def run(self) -> Survey:
        known = {
            folder: (marks, media)
            for top in self._tops
            for folder, marks, media in self._query(
                f"""SELECT folder, iif(max({_DUE}), NULL, sum(mark)), sum({_IS_MEDIA})
                    FROM files WHERE {UNDER} GROUP BY folder""",
                {**under(top), **self._again},
            )
        }
        for root in self._roots:  # an inner one may be hidden from the outer one's walk
            if root not in self._visited and (root in self._tops or os.path.isdir(root)):
                for listing in walk(root, self._rules, self._catalogue.layout.folder):
                    self._look_at(listing, *known.pop(listing.folder, (0, 0)))
        for folder in known:
            names = self._query("SELECT name FROM files WHERE folder = ?", [folder])
            self._survey.gone += [folder + name for (name,) in names]
        self._spare_what_is_away()
        return self._survey

    def _look_at(self, listing: Listing, marks: int | None, media: int) -> None:
        self._visited.add(listing.folder)
        self._unreached |= listing.unreached
        if listing.is_link or listing.is_mount:
            self._mounts[listing.folder] = listing.is_link
        found = listing.files.items()
        if marks == sum([mark(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in found]):
            self._survey.unchanged += media
        else:
            media = self._compare(listing.folder, listing.files)
        if media:
            self._present[listing.folder] = media

    def _compare(self, folder: bytes, found: dict[bytes, os.stat_result]) -> int:
        """Returns how many of the folder's known photos and videos are still there."""
        known = self._query(
            f"""SELECT name, size, modified, changed, {_IS_MEDIA}, {_DUE}
                FROM files WHERE folder = :at""",
            {"at": folder, **self._again},
        )
        present = unchanged = 0
        for name, size, modified, changed, is_media, again in known:
            if (status := found.pop(name, None)) is None:
                self._survey.gone.append(folder + name)
                continue
            present += is_media
            if not again and (size, modified, changed) == Stamp.of(status)[:3]:
                unchanged += is_media
            else:
                self._survey.to_read[folder + name] = Stamp.of(status)
        self._survey.to_read |= {folder + name: Stamp.of(new) for name, new in found.items()}
        self._survey.unchanged += unchanged
        if any(name.lower().endswith(formats.MEDIA_SUFFIXES) for name in found):
            self._with_new.append(folder)
        return present

    def _spare_what_is_away(self) -> None:
        """A root or a mount that has lost everything is likelier offline than deleted."""
        mounts, roots = dict(self._query("SELECT * FROM mounts")), set(self._catalogue.roots())
        away = {}
        for path, reason in self._unreached.items():
            # What cannot be looked at may have been a folder.
            away[as_folder(path) if self._catalogue.count_files(as_folder(path)) else path] = reason
        reached = cache(lambda folder: self._rules.reach({*roots, *self._roots}, folder))
        lost = sorted(
            folder + name
            for folder, name in map(split, self._survey.gone)
            if reached(folder) and self._rules.admits_file(folder, name)  # or it was excluded
        )
        holding = sorted([*self._present, *self._with_new])
        for folder in roots | mounts.keys():
            was_mounted = not mounts.get(folder, True)
            if folder in away or not _any_under(lost, folder):
                continue
            if folder not in self._visited:
                if was_mounted and not os.path.lexists(folder[:-1]):
                    away[folder] = "is missing"
            elif was_mounted and self._mounts.get(folder, True):
                # Programs write into a mount point even while nothing is mounted there.
                present = sum(n for each, n in self._present.items() if each.startswith(folder))
                if 2 * present < self._catalogue.count_files(folder):
                    away[folder] = "is not mounted"
            elif not _any_under(holding, folder) and self._catalogue.count_files(folder):
                away[folder] = "is empty"
        self._keep(away, lost, mounts)

    def _keep(self, away: dict[bytes, str], lost: list[bytes], mounts: dict[bytes, bool]) -> None:
        outermost = _outermost(list(away))

        def is_away(path: bytes) -> bool:
            return _lies_in(outermost, path)

        spared = set(filter(is_away, lost))
        self._survey.gone = [path for path in self._survey.gone if path not in spared]
        before = {path: tuple(rest) for path, *rest in self._query("SELECT * FROM offline")}
        offline = {path: rest for path, rest in before.items() if not path.startswith(self._tops)}
        offline |= {path: (away[path], self._catalogue.count_files(path)) for path in outermost}
        offline = {path: offline[path] for path in _outermost(list(offline))}
        self._survey.offline = None if offline == before else offline
        kept = {f: link for f, link in mounts.items() if not f.startswith(self._tops) or is_away(f)}
        self._survey.mounts = None if self._mounts | kept == mounts else self._mounts | kept


def _outermost(paths: Sequence[bytes]) -> list[bytes]:
    kept: list[bytes] = []
    for path in sorted(paths):
        if not _lies_in(kept, path):
            kept.append(path)
    return kept


def _lies_in(outermost: list[bytes], path: bytes) -> bool:
    place = bisect_left(outermost, path + b"\0")
    before = outermost[place - 1] if place else None
    return before == path or bool(before and before.endswith(b"/") and path.startswith(before))


def _any_under(sorted_paths: list[bytes], folder: bytes) -> bool:
    place = bisect_left(sorted_paths, folder)
    return place < len(sorted_paths) and sorted_paths[place].startswith(folder)
