import shutil
import unicodedata
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flyrank.core.sheets import cells, dates
from flyrank.core.sheets.sheet import Hints, Sheet
from flyrank_protocol.errors import BadInput
from support import made
from support.pipeline import flyrank, refusal, serve, status
from support.stored import details

CLEAN = """path,date,title,reel,metres,cleared,code
a.jpg,1978,"Picket, Zoë",12,1234.5,true,007
b.jpg,1984-05-13,Depot,,0.25,false,12
"""
TYPES = ["date", "text", "integer", "number", "boolean", "text"]
CELLS = [
    ("1978", "Picket, Zoë", 12, 1234.5, True, "007"),
    ("1984-05-13", "Depot", None, 0.25, False, "12"),
]


@pytest.fixture
def read(tmp_path):
    def run(text, saved_as="utf-8", **hints):
        (tmp_path / "sheet.csv").write_bytes(text.encode(saved_as))
        sheet = Sheet(tmp_path / "sheet.csv", Hints(**hints))
        return sheet.read(sheet.rows)[0]

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n") + ",,,,,,,,\n\n",
        'Holdings; "news", 1984,,\n\n' + CLEAN.replace("path", " File Name "),
        CLEAN.replace("\nb.jpg", "\n" + CLEAN.split()[0] + "\nb.jpg"),
        CLEAN.replace("1984-05-13", "5/13/1984").replace("1234.5", '"1,234.50"'),
        CLEAN.replace("1984-05-13", "13-May-1984").replace(",,", ",#N/A,"),
        CLEAN.replace("007", '"=""007"""').replace(",12,", ", 12 ,"),
        CLEAN.replace(",12,", ",12.0,").replace("1234.5", "\uff11\u202f234.5"),
        "sep=;\npath;date;title;reel;metres;cleared;code\n"
        "a.jpg;1978;Picket, Zoë;12;1.234,5;TRUE;007\nb.jpg;13.05.1984;Depot;;0,25;FALSE;12",
        CLEAN.replace(",", "\t").replace("\t Z", ", Z"),
    ],
    ids=range(12),
)
def test_sheets_as_people_save_them(read, text):
    columns = read(text)
    assert [column.type for column in columns] == TYPES
    assert list(zip(*(column.cells for column in columns), strict=True)) == CELLS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_not_guessed(read, encoding):
    with pytest.raises(BadInput, match=f"not UTF-8 text.*--encoding.*{encoding}"):
        read(CLEAN, encoding)
    assert read(CLEAN, encoding, encoding=encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause", "hint", "cell"),
    [
        ("path,date\na,01/02/2024", "line 2.*--date-order", {"date_order": "mdy"}, "2024-01-02"),
        ("path;price\na;1.234", "'1.234'.*--decimal", {"decimal": "comma"}, 1234),
        ('path,price\na,"1,234"', "--decimal", {"decimal": "point"}, 1234),
        ("path,date\na,03/05/78", "year of four digits", {"date_column": ""}, "03/05/78"),
        ("path,date\na,28613", "'28613', in column 'date'", {"date_column": ""}, 28613),
        ("still,x\na,1", "--path-column", {"path_column": "Still"}, 1),
        ("path,x\na,1,2", "Line 2.*more cells", None, None),
        ('path,x\na,"open\nb,2', "Line 2.*unclosed quote", None, None),
        ("path,x,x\na,1,2", "two columns called 'x'", None, None),
        ("", "no header", None, None),
    ],
)
def test_what_is_ambiguous_or_broken_names_its_cause(read, text, cause, hint, cell):
    with pytest.raises(BadInput, match=cause):
        read(text)
    if hint:
        assert read(text, **hint)[0].cells == [cell]


@given(
    st.dates(date(1826, 1, 1), date(2100, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y:%m:%d", "%Y%m%d", "%d.%m.%Y", "%A, %B %d, %Y", "%-d %b %Y"]),
    st.sampled_from([("", ""), (" 1:05 PM", "T13:05:00"), ("T00:10:20.5+02:00", "T00:10:20")]),
)
def test_dates_in_any_plain_form(day, form, time):
    assert dates.parse(day.strftime(form) + time[0]) == day.isoformat() + time[1]
    assert dates.parse(day.strftime("%B %Y")) == day.isoformat()[:7]


@given(st.lists(st.text("0123456789.,-+e/: ", max_size=22).map(str.strip), max_size=4))
def test_a_column_gets_a_type_or_a_reason_and_loses_no_digit(texts):
    try:
        column = cells.typed("x", texts, None, None)
    except cells.BadCell as bad:
        assert "say which" in bad.fault
    else:
        for text, cell in zip(texts, column.cells, strict=True):
            if column.type in ("text", "integer") and text.isdigit():
                assert str(cell) == text


def test_columns_reach_the_api_and_follow_their_files(index, tmp_path):
    folder, collection = made.write_photos(tmp_path / "photos" / "1978", 4), tmp_path / "collection"
    (folder / "green-001.jpg").rename(folder / unicodedata.normalize("NFD", "grève.jpg"))
    (made.write_photos(folder.with_name("1979"), 1, 9) / "red-009.jpg").rename(
        folder.with_name("1979") / "red-003.jpg"
    )
    shutil.copy(folder / "red-000.jpg", folder / "copy.jpg")
    index(folder.parent)
    column = "'); DROP TABLE items; --"
    (sheet := tmp_path / "catalogue.csv").write_text(
        f"File,Year,{column}\n{folder}/red-000.jpg,1978,1\n1978\\GRÈVE.JPG,1979,2\n"
        "photos/1978/blue-002.jpg,,3\nred-003.jpg,1980,4\nlost.jpg,1981,5\ncopy.jpg,1982,6\n"
    )
    assert flyrank("annotate", collection, sheet).stdout.splitlines() == [
        "Line 5: 'red-003.jpg' matches 2 files; give more of its path, or --root.",
        "Line 6: 'lost.jpg' matches nothing.",
        "Line 7: 'copy.jpg' is a copy of the file on line 2.",
        "Column 'Year' holds date, and overrides the files' dates.",
        f"Column {column!r} holds integer.",
        "3 files annotated, 3 rows left out.",
    ]
    found = details(collection)
    assert [found[name].date[:4] for name in ("copy.jpg", "blue-002.jpg")] == ["1978", "2001"]

    sheet.write_text(f"path,{column}\nred-003.jpg,4a\nblue-002.jpg,\ncopy.jpg,1\ngrève.jpg,2")
    printed = flyrank("annotate", collection, sheet, "--root", folder).stdout
    assert "holds text, since '4a' on line 2 is no number" in printed
    assert status(collection)["columns"] == {"Year": "date", column: "text"}
    (folder / "copy.jpg").unlink()
    (folder / "red-000.jpg").rename(folder / "moved.jpg")
    made.picture("blue", 71).save(folder / "red-000.jpg")
    index()
    made.picture("blue", 72).save(folder / "moved.jpg")
    index()
    found = details(collection)
    assert found["red-000.jpg"].columns == found["blue-002.jpg"].columns == {}
    with serve(collection) as client:
        item = client.call("GET", "/v1/items/7")
    assert (item["path"], item["date"]) == (f"{folder}/moved.jpg", "1978")
    assert item["columns"] == {"Year": "1978", column: "1"}

    for text, cause in [
        ("path,x\nlost.jpg,1", "line 2: 'lost.jpg' matches nothing"),
        ("path,x\nmoved.jpg,1\nmoved.jpg,2", "Lines 2 and 3"),
    ]:
        sheet.write_text(text)
        assert cause in refusal("annotate", collection, sheet)
    assert details(collection) == found


def test_renumbering_or_reusing_a_name_mislabels_nothing(index, tmp_path):
    folder, collection = made.write_photos(tmp_path / "photos", 3), tmp_path / "collection"
    index(folder)
    (sheet := tmp_path / "a.csv").write_text(
        "path,Date,Year\nD:\\Photos\\red-000.jpg,,1950\nd:\\photos\\blue-002.jpg,,1960"
    )
    assert "--strip" in refusal("annotate", collection, sheet)
    flyrank("annotate", collection, sheet, "--strip", "D:\\Photos")
    (folder / "red-000.jpg").rename(folder / "first.jpg")
    (folder / "green-001.jpg").rename(folder / "red-000.jpg")
    (folder / "blue-002.jpg").unlink()
    index(folder)
    made.picture("blue", 70).save(folder / "blue-002.jpg")
    index(folder)
    dated = {name: each.date for name, each in details(collection).items() if each.columns}
    assert dated == {"first.jpg": "1950"}


@pytest.mark.parametrize("going", ["deleted", "forgotten"])
def test_an_edit_keeps_its_columns_though_the_annotated_copy_has_gone(index, tmp_path, going):
    folder, collection = made.write_photos(tmp_path / "photos", 1), tmp_path / "collection"
    shutil.copy(first := folder / "red-000.jpg", folder / "copy.jpg")
    index(folder)
    (sheet := tmp_path / "catalogue.csv").write_text(f"path,reel\n{first},7")
    flyrank("annotate", collection, sheet)
    if going == "forgotten":
        flyrank("forget", collection, first)
    first.unlink()
    index()
    made.picture("blue", 71).save(folder / "copy.jpg")
    index()
    assert details(collection)["copy.jpg"].columns == {"reel": 7}
