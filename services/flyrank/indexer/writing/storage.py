"""Makes a collection, upgrades an older one, and takes turns at writing."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from flyrank.core import files
from flyrank.core.collection import hosts, schema
from flyrank.core.collection.catalogue import Catalogue, connect
from flyrank.core.collection.choice import Choice
from flyrank.core.collection.manifest import FORMAT, Layout, Manifest
from flyrank.core.models.spec import ModelSpec
from flyrank_protocol.errors import BadInput, Unavailable

_TURN_LOCK, _WRITE_LOCK = "turn.lock", "write.lock"

# Its files are read once more, for their dates and sizes, and keep their items.
_FROM_FORMAT_1 = f"""
DROP TRIGGER file_came; DROP TRIGGER file_went; DROP INDEX files_by_item;
ALTER TABLE roots RENAME TO old_roots; ALTER TABLE items RENAME TO old_items;
ALTER TABLE files RENAME TO old_files; ALTER TABLE removed RENAME TO old_removed;
{schema.TABLES}
INSERT INTO state SELECT '000001', rows, 0 FROM segment;
INSERT INTO roots SELECT as_folder(path) FROM old_roots;
INSERT INTO items (id, key, start, name) SELECT id, key, {schema.STILL}, name FROM old_items;
INSERT INTO files SELECT folder_of(path), name_of(path), size, modified, -1, NULL, 0,
    (SELECT key FROM old_items WHERE id = item), skip_reason, NULL FROM old_files;
INSERT INTO removed SELECT item, x'' FROM old_removed;
DROP TABLE segment; DROP TABLE old_roots; DROP TABLE old_items;
DROP TABLE old_files; DROP TABLE old_removed;
"""

log = logging.getLogger(__name__)


def create(folder: Path, model: ModelSpec | None, dimension: int, fitted: bytes = b"") -> None:
    """Make an empty collection, unless there is one that holds something."""
    layout = Layout(folder)
    if not layout.manifest.exists():
        _make(layout, Manifest(model=None if fitted else model, dimension=dimension))
    if model and fitted:
        with storage_errors(folder):
            files.replace(folder / model.fitted_file, fitted)
    _rebind(layout, model, dimension)


def _make(layout: Layout, manifest: Manifest) -> None:
    folder = layout.folder
    with storage_errors(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        ours = (
            _TURN_LOCK,
            _WRITE_LOCK,
            hosts.FOLDER,
            layout.catalogue.name,
            layout.manifest.name,
            layout.concepts.name,
        )
        strangers = sorted(name for name in os.listdir(folder) if not name.startswith(ours))
        if strangers and not layout.manifest.exists():
            raise BadInput(
                f"{folder} is no collection, and holds other things ({strangers[0]}): "
                "give --collection a new or empty folder."
            )
        folder.chmod(0o700)
        with write_lock(folder):
            if not layout.manifest.exists():
                with closing(sqlite3.connect(layout.catalogue)) as database:
                    database.execute("PRAGMA journal_mode = WAL")
                    first_row = f"INSERT INTO state VALUES ('{manifest.segment}', 0, 0);"
                    _make_current(database, schema.TABLES + first_row)
                layout.write_manifest(manifest)


def choose_codes(folder: Path, choice: Choice) -> None:
    """For a collection that has none yet."""
    with storage_errors(folder), write_lock(folder):
        if not (manifest := Layout(folder).read_manifest()).codes:
            Layout(folder).write_manifest(replace(manifest, choice=choice))


def upgraded(folder: Path) -> Manifest:
    """The collection's manifest, once it has today's format."""
    layout = Layout(folder)
    if (manifest := layout.read_manifest()).format == FORMAT:
        return manifest
    with storage_errors(folder), write_lock(folder):
        with closing(connect(layout, writable=True)) as database:
            database.create_function("as_folder", 1, schema.as_folder)
            database.create_function("folder_of", 1, lambda path: schema.split(path)[0])
            database.create_function("name_of", 1, lambda path: schema.split(path)[1])
            _make_current(database, _FROM_FORMAT_1)
        layout.write_manifest(manifest := replace(layout.read_manifest(), format=FORMAT))
    return manifest


def is_published(catalogue: Catalogue) -> bool:
    """Whether a writer would find nothing left to do by one that was killed, and nothing lost."""
    layout, manifest = catalogue.layout, catalogue.layout.read_manifest()
    needed = [layout.vectors(manifest)]
    if manifest.codes:
        needed += layout.codes(manifest.codes), layout.codec(manifest.codes)
    whole = all(path.exists() for path in needed) and len([*needed[0].parent.glob("[!.]*")]) == 2
    return whole and manifest.commit == catalogue.commits()


def write_lock(folder: Path) -> BinaryIO:
    """Whoever is next holds a second lock meanwhile, so that a server can see it and give way."""

    def waiting() -> None:
        log.info("Waiting for another writer of this collection.")

    with files.lock(folder / _TURN_LOCK, waiting):
        return files.lock(folder / _WRITE_LOCK, waiting)


def is_awaited(folder: Path) -> bool:
    try:
        files.lock(folder / _TURN_LOCK, files.give_up).close()
    except BlockingIOError:
        return True
    return False


@contextmanager
def storage_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        raise Unavailable(
            f"The collection in {folder} cannot be written ({cause}); what it held is kept."
        ) from error


def _make_current(database: sqlite3.Connection, script: str) -> None:
    """In one transaction, unless a run that was killed had got past it."""
    if database.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
        database.executescript(f"BEGIN; {script} PRAGMA user_version = {FORMAT}; COMMIT;")


def _rebind(layout: Layout, model: ModelSpec | None, dimension: int) -> None:
    """Give a collection another model, provided that it holds no row and nothing serves it."""
    manifest = upgraded(layout.folder)
    if manifest.rows or (manifest.model, manifest.dimension) == (model, dimension):
        return
    with (
        storage_errors(layout.folder),
        suppress(BlockingIOError),
        files.lock(layout.serve_lock, files.give_up),
        write_lock(layout.folder),
        closing(connect(layout)) as database,
    ):
        if not database.execute("SELECT rows FROM state").fetchone()[0]:
            layout.write_manifest(replace(layout.read_manifest(), model=model, dimension=dimension))
