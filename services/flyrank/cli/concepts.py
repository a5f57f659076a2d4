"""`flyrank concept`. Only teaching and asking need a server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from flyrank.cli.connecting import connected, report
from flyrank.cli.outputs import check_new, writing
from flyrank.cli.querying import Asked, Viewed, check_not_empty, make_query
from flyrank.cli.terminal import counted, print_results, warn
from flyrank.core.collection.catalogue import Catalogue
from flyrank.core.collection.manifest import Layout
from flyrank.core.concepts import records
from flyrank.core.concepts.store import Store
from flyrank.core.runtime.settings import Settings
from flyrank.core.text import printable
from flyrank.indexer.writing import storage
from flyrank_protocol import api
from flyrank_protocol.errors import BadInput, NotFound


def teach(settings: Settings, name: str, asked: Asked, sheet: Path | None, encoding: str) -> None:
    with _store(settings) as store:
        try:
            known = store.summary(name)
        except NotFound:
            known, name = None, store.check_name(name, None)
    query = make_query(asked, Viewed(concept=known.concept if known else None), k=1)
    if sheet:
        from flyrank.core.sheets.labels import read_labels

        with closing(_catalogue(settings)) as catalogue:
            labels = read_labels(catalogue, b"".join(_lines(sheet)), encoding)
        for each in labels.left_out:
            warn(f"Line {each.line}: {each.reason}.")
        positives, negatives = (
            query.positives + labels.positives,
            query.negatives + labels.negatives,
        )
        query = replace(query, positives=positives, negatives=negatives)
    check_not_empty(query)
    with connected(settings, asked) as client, client.open(query) as live:
        report(live.settled(), asked)
        print(_summary(live.save(known.name or name if known else name)))


def ask(settings: Settings, name: str, count: int, *, as_json: bool) -> None:
    query = make_query(Asked(), Viewed(concept=name), k=1)
    with connected(settings, Asked()) as client, client.open(query) as live:
        results = live.questions(count)
    if as_json:
        print(msgspec.json.encode(results).decode())
    else:
        print_results(results, ids=True)


def show_all(settings: Settings, *, as_json: bool) -> None:
    with _store(settings) as store:
        found = store.summaries()
    if as_json:
        print(msgspec.json.encode(found).decode())
        return
    for concept in found:
        print(_summary(concept))


def change(settings: Settings, name: str, new_name: str | None = None) -> None:
    """With no new name, it marks all as seen."""
    seen = None
    if new_name is None:
        from flyrank.core.collection.rows import Follower

        with closing(_catalogue(settings)) as catalogue:
            seen = catalogue.newest(Follower(settings.collection).latest().last_item)
    with _store(settings) as store:
        print(_summary(store.change(name, new_name, seen)))


def delete(settings: Settings, name: str) -> None:
    with _store(settings) as store:
        store.delete(name)


def write(settings: Settings, name: str | None, output: Path, *, force: bool) -> None:
    """With no name, all of them."""
    check_new(output, force=force)
    with _store(settings) as store:
        chosen = [store.summary(name)] if name is not None else store.summaries()
        if not chosen:
            raise BadInput(f"The collection in {settings.collection} has no concepts.")
        with writing(output) as file:
            file.writelines(records.as_line(store.read(each.concept)) for each in chosen[::-1])
    print(f"{counted(len(chosen), 'concept')} written.")


def adopt(settings: Settings, file: Path) -> None:
    with _store(settings) as store:
        for concept in store.adopt(records.from_lines(_lines(file), str(file))):
            print(_summary(concept))


@contextmanager
def _store(settings: Settings) -> Iterator[Store]:
    layout = Layout(settings.collection)
    if not layout.concepts.exists():
        layout.read_manifest()  # refuses a folder that is no collection
    with closing(Store(layout)) as store:
        yield store


def _catalogue(settings: Settings) -> Catalogue:
    storage.upgraded(settings.collection)
    return Catalogue(Layout(settings.collection))


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except OSError as error:
        raise BadInput(f"{path} cannot be read ({error.strerror}).") from error


def _summary(concept: api.Concept) -> str:
    crosses = f"{concept.crosses:,} cross{'es' * (concept.crosses != 1)}"
    facts = [repr(concept.text)] * bool(concept.text) + [counted(concept.ticks, "tick"), crosses]
    name = concept.name or f"{concept.concept} (a draft)"
    return f"{printable(name)}\t{', '.join(facts)}\t{concept.changed[:10]}"
