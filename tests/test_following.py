"""A server's filters follow a collection that changes, though they read only what they must."""

import os
import shutil
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flyrank.core.collection.manifest import Layout
from support import made
from support.pipeline import flyrank, names_of, serve


def passing(client, **wanted):
    return sorted(names_of(client.search(positives=[{"item": 1}], filter=wanted, keep=False)))


def dated(path, year):
    moment = datetime(year, 6, 1).timestamp()
    os.utime(path, (moment, moment))


def test_dates_follow_new_files_copies_and_sheets(index, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    layout = Layout(tmp_path / "collection")

    def add(name, seed, year):
        made.picture("red", seed).save(folder / name)
        dated(folder / name, year)

    add("a.jpg", 1, 2020)
    add("b.jpg", 2, 2000)
    index(folder)
    with serve(layout.folder) as client:
        assert passing(client, since="2010") == ["a.jpg"]
        revised = layout.read_manifest().revised
        add("c.jpg", 3, 2021)
        index()
        assert passing(client, since="2010") == ["a.jpg", "c.jpg"]
        assert layout.read_manifest().revised == revised

        dated(shutil.copy(folder / "a.jpg", folder / "older.jpg"), 1999)
        index()
        add("d.jpg", 4, 2001)  # an addition must not hide the revision before it
        index()
        assert passing(client, since="2010") == ["c.jpg"]
        (folder / "older.jpg").unlink()
        index()
        assert passing(client, since="2010") == ["a.jpg", "c.jpg"]
        for year, expected in [(2015, ["a.jpg", "b.jpg", "c.jpg"]), (1980, ["a.jpg", "c.jpg"])]:
            (sheet := tmp_path / "sheet.csv").write_text(f"path,date\nb.jpg,{year}")
            flyrank("annotate", layout.folder, sheet)
            assert passing(client, since="2010") == expected


def test_columns_follow_new_rows_new_cells_and_a_wider_type(tmp_path):
    collection, vectors = tmp_path / "collection", np.eye(8, dtype=np.float32)

    def bring(rows, reels):
        table = {"name": [f"{row}" for row in rows], "reel": reels, "vector": [*vectors[rows]]}
        pq.write_table(pa.table(table), file := tmp_path / "rows.parquet")
        flyrank("import", collection, file)

    def on_reel(value):
        return passing(client, where=[{"column": "reel", "op": "=", "value": value}])

    bring([0, 1, 2], [7, 8, None])
    with serve(collection) as client:
        assert on_reel(7) == ["0"]
        bring([3, 4], [8, 7])
        assert (on_reel(7), on_reel(None)) == (["0", "4"], ["2"])
        (sheet := tmp_path / "sheet.csv").write_text("path,reel\n1,7")
        flyrank("annotate", collection, sheet)
        assert on_reel(7) == ["0", "1", "4"]
        bring([1, 7], [8, 9])  # a row that is there already keeps what it has been given since
        assert on_reel(9) == ["7"]
        assert on_reel(7) == ["0", "1", "4"]
        bring([5, 6], ["7", "7a"])
        assert (on_reel("7"), on_reel("7a")) == (["0", "1", "4", "5"], ["6"])
