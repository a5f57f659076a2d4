"""The catalogue's tables. docs/collection.md explains them."""

STILL = -1  # the `start` of an item that is no moment
NAMED = b"name:"  # starts the `key` of an import that is known by its name

TABLES = """
CREATE TABLE state (segment TEXT NOT NULL, rows INTEGER NOT NULL, commits INTEGER NOT NULL);

CREATE TABLE roots (folder BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE rules (folder BLOB, glob BLOB, include INTEGER, UNIQUE (folder, glob));
CREATE TABLE mounts (folder BLOB PRIMARY KEY, is_link INTEGER) WITHOUT ROWID;
CREATE TABLE offline (path BLOB PRIMARY KEY, reason TEXT, files INTEGER) WITHOUT ROWID;
CREATE TABLE files (
    folder BLOB, name BLOB, size INTEGER, modified INTEGER, changed INTEGER, identity INTEGER,
    mark INTEGER, key BLOB, reason TEXT, needs TEXT,
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE INDEX files_by_key ON files (key);
CREATE INDEX files_by_identity ON files (identity, name);
CREATE INDEX files_skipped ON files (needs) WHERE reason IS NOT NULL;

CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB NOT NULL, start INTEGER NOT NULL, stop INTEGER,
    width INTEGER, height INTEGER, size INTEGER, taken TEXT, name BLOB, base INTEGER,
    position INTEGER,
    UNIQUE (key, start)
);
CREATE TABLE bases (id INTEGER PRIMARY KEY, folder BLOB NOT NULL UNIQUE);
CREATE TABLE videos (key BLOB PRIMARY KEY, seconds_apart REAL, whole INTEGER) WITHOUT ROWID;
CREATE TABLE removed (item INTEGER PRIMARY KEY, last_path BLOB);

CREATE TABLE columns (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, type TEXT);
CREATE TABLE annotations (key BLOB NOT NULL UNIQUE, path BLOB, date TEXT, cells TEXT NOT NULL);
CREATE INDEX annotations_by_path ON annotations (path) WHERE path IS NOT NULL;

-- An item is removed for exactly as long as no file has its content.
CREATE TRIGGER file_came AFTER INSERT ON files WHEN new.key IS NOT NULL
BEGIN DELETE FROM removed WHERE item IN (SELECT id FROM items WHERE key = new.key); END;
CREATE TRIGGER file_went AFTER DELETE ON files
WHEN old.key IS NOT NULL AND NOT EXISTS (SELECT 1 FROM files WHERE key = old.key)
BEGIN
    INSERT OR REPLACE INTO removed
    SELECT id, CAST(old.folder || old.name AS BLOB) FROM items WHERE key = old.key;
END;
"""

# A `folder` ends in a slash, and "0" is the byte after it.
UNDER = "folder >= :folder AND folder < :past"


def under(folder: bytes) -> dict[str, bytes]:
    """The parameters of `UNDER`."""
    return {"folder": folder, "past": folder[:-1] + b"0"}


def split(path: bytes) -> tuple[bytes, bytes]:
    """A file's `folder` and `name`."""
    cut = path.rfind(b"/") + 1
    return path[:cut], path[cut:]


def as_folder(path: bytes) -> bytes:
    return path.rstrip(b"/") + b"/"


def as_path(folder: bytes) -> bytes:
    return folder.rstrip(b"/") or b"/"
