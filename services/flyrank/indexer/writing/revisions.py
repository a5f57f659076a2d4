"""Notices when a writer changes the date or the cells of an item that was committed before.

Until one does, a server need only read the new items for its filters.
"""

import sqlite3

# All that `catalogue.DATE` and an item's cells are read from.
_EVENTS = {
    "INSERT ON files": "new",
    "DELETE ON files": "old",
    "INSERT ON annotations": "new",
    "UPDATE OF date, cells ON annotations": "new",
    "UPDATE OF taken ON items": "new",
}


class Revisions:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        # `last` is the last older item, and null once one has been changed.
        self._run("CREATE TEMP TABLE older AS SELECT coalesce(max(id), 0) AS last FROM items")
        for number, (event, row) in enumerate(_EVENTS.items()):
            self._run(
                f"""CREATE TEMP TRIGGER revises_{number} AFTER {event}
                    WHEN (SELECT last FROM older) > 0 BEGIN
                        UPDATE older SET last = NULL
                        WHERE EXISTS (SELECT 1 FROM items WHERE key = {row}.key AND +id <= last);
                    END"""
            )

    def take(self) -> bool:
        """Just before a commit: whether it changes any. All its items then count as older."""
        (revised,) = self._run("SELECT last ISNULL FROM older").fetchone()
        self._run("UPDATE older SET last = (SELECT coalesce(max(id), 0) FROM items)")
        return bool(revised)
