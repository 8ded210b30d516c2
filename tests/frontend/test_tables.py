import re
import zipfile

import numpy as np
import openpyxl
import pytest

import answerkey as ak
from answerkey import tables
from answerkey.course import Doubt
from answerkey.models import Column
from helpers import lesson_of

X, T = [0.5, 1.25, -3.0, 1200.0], [2.0, 0.125, 1e-05, 7.5]
CLEAN = "x,t\n0.5,2\n1.25,0.125\n-3,1e-05\n1200,7.5\n"
COMMAS = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, kind="numbers", roles=("x", "t"), renamed=None):
    path = tmp_path / "data.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return {
        role: list(x)
        for role, x in tables.read_columns(path, dict.fromkeys(roles, Column(kind)), (), renamed or {}).items()
    }


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        COMMAS,
        COMMAS.replace(";", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        COMMAS.encode("utf-16-le"),
        f"Größe in €;;\n{COMMAS}".encode("cp1252"),
        f"My data, 2024\n\n{CLEAN}",
        f"```csv\n{CLEAN}```\n",
        f"sep=;\n{COMMAS}",
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("x,t", " X , T "),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("t,", "t"),
        CLEAN.replace("\n", ',"note, two\nlines"\n'),
        CLEAN.replace("\n", ',"spaces after\nthe quote" \n'),
        CLEAN.replace("\n", ',"big" dog\n'),
        CLEAN.replace("\n", ",note\0\0\n"),
        CLEAN.replace("\n", ",\x1b[31mred\x1b[0m\n"),
        CLEAN.replace("-3", "−3"),
        CLEAN.replace("1200", '"1,200.00"'),
        COMMAS.replace("1200", "1.200,0"),
        COMMAS.replace("1200", "1\u00a0200"),
        "\n".join(",".join(f'"{x}"' for x in row.split(",")) for row in CLEAN.split()),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == {"x": X, "t": T}


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet()
    for row in (
        ["A title"],
        [],
        [None, "T", " x", "ok"],
        *([None, t, x, x > 0] for x, t in zip([*X, 1.234], [*T, "4"])),
    ):
        sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    found = tables.read_columns(tmp_path / "data.xlsx", {"x": Column(), "t": Column(), "ok": Column("binary")}, (), {})
    assert [list(x) for x in found.values()] == [[*X, 1.234], [*T, 4], [1, 1, 0, 1, 1]]


def test_one_column_with_decimal_commas_and_a_windows_header(tmp_path):
    assert read(tmp_path, "Größe\r\n1,5\r\n2,125\r\n".encode("cp1252"), roles=["x"], renamed={"x": "größe"}) == {
        "x": [1.5, 2.125]
    }


@pytest.mark.parametrize("words", ["1 0 1", "H t h", "Heads TAILS head", "TRUE false True", "1.0 0.00 1E+00"])
def test_tosses(tmp_path, words):
    assert read(tmp_path, "Toss\n" + words.replace(" ", "\n"), "binary", ["toss"]) == {"toss": [1, 0, 1]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('x,t\n1.5,2\n"1,234",3\n', "row 3, column x: 1,234 is ambiguous"),
        ("x\tt\n1,234\t3\n", "row 2, column x: 1,234 is ambiguous"),
        ("x;t\n1.234;3\n987;4\n", "row 2, column x: 1.234 is ambiguous"),
        ("x,t\n1,234,3\n", "row 2, column 3"),
        ("x,t,note\n1,2,\n1,234,3,\n", "row 3, column 4"),
        ("x;t\n1,5;3\n2.5;4\n", "row 3, column x: .* different decimal marks"),
        ("Title\nx,t\n\n1,\n", "row 4, column t: the cell is empty"),
        ("x,t\n1\n", "row 2, column t: the cell is empty"),
        ("x,t\n1,n/a\n", "row 2, column t: 'n/a' is not a number"),
        ("x,t\n1,nan\n", "'nan'"),
        ("x,t\n1,1_0\n", "'1_0'"),
        ("x,t\n1,1e999\n", "beyond the limit"),
        ("x,t,X\n1,2,3\n", "row 1: the header x is repeated, in columns 1 and 3"),
        ("x,t\n1,2\nx,t\n3,4\n", "row 3, column x: the header is repeated"),
        ("x,y\n1,2\n", "no column 't'.*--column t=.*x and y"),
        ("x,t\n", "no rows"),
        ("", "no rows"),
        ('x,t,note\n1,2,"open\n3,4,a\n5,6,b\n', "row 2: a quotation mark"),
        ('x,t,note\n1,2,a\n3,4,"5 inch\n5,6,b\n', "row 3: a quotation mark"),
        ('x,t,note\n1,2,"5 inch\n3,4,"6 inch\n', "row 2: a quotation mark"),
        pytest.param('x,t,note\n1,2,"open\n' + "3,4,a\n" * 30_000, "row 2: a quotation mark", id="long"),
        ('"Title\nx,t\n1,2\n', "row 1: a quotation mark"),
        ("x,t\n1,2\n3,4\0\0\0", "row 3, column t"),  # cut short by a crash
        (b"PK\x03\x04\x00\x00\x81\x00\x00", "not text"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, content, message):
    with pytest.raises(ak.BadInput, match=message):
        read(tmp_path, content)


def test_a_gap_in_a_single_column_is_never_silent(tmp_path):
    with pytest.raises(ak.BadInput, match="row 3, column toss: the cell is empty"):
        read(tmp_path, 'toss\n1\n""\n0\n', "binary", ["toss"])
    (tmp_path / "gap.csv").write_text("toss\n1\n \n0\n\n")
    assert lesson_of("coin-toss", data=tmp_path / "gap.csv").warnings == [
        "gap.csv has empty rows among its data, which were skipped: 3."
    ]


def test_size_limit(tmp_path):
    assert tables.MOST_ROWS > 1_000_000
    with pytest.raises(ak.BadInput, match="limit is 2,000,000 rows"):
        read(tmp_path, "x,t\n" + "1,2\n" * (tables.MOST_ROWS + 1))


@pytest.mark.parametrize(
    "content",
    [
        ",a,b\nu,1,2\nv,0,1\n",
        "kind,a,spare,b,note\nu,1,,2,fine\nv,0,,1,\n",
        "Counts;;\n\nkind;a;b\nu;1;2\n;;\nv;0;1\n",
        "r,c\nu,a\nu,b\nv,b\nu,b\n",
        "r,c,Count\nu,a,1\nu,b,2\nv,b,1\n",
        "Title, with a comma\n,a,b,\nu,1,2,\nv,0,1,\n",
    ],
)
def test_two_way_tables(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    table = tables.read_counts(tmp_path / "t.csv", {})
    assert (list(table.index), list(table.columns)) == (["u", "v"], ["a", "b"]) and np.array_equal(
        table, [[1, 2], [0, 1]]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",a,b\nu,1,2\nv,-1,1\n", "row 3, column a"),
        (",a,b\nu,1,2.5\nv,1,1\n", "row 2, column b"),
        (",a,Total\nu,1,1\nv,1,1\n", "column Total"),
        (",a,a\nu,1,1\nv,1,1\n", "row 1, column 2"),
        (",a,b\nu,1,1\n", "2 × 2"),
        ("a,b,c,kind\n1,2,3,u\n4,5,6,v\n", "could hold the labels"),
    ],
)
def test_bad_two_way_tables(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(ak.BadInput, match=message):
        tables.read_counts(tmp_path / "t.csv", {})


def test_a_note_over_lines_that_look_like_rows_is_read_with_a_warning(tmp_path):
    with pytest.warns(Doubt, match="row 2"):
        found = read(tmp_path, 'x,t,note\n1,2,"again at\n0.5,0.1,later\n0.7,0.2,last"\n3,4,\n')
    assert found == {"x": [1, 3], "t": [2, 4]}


def workbook(path, *lines):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    book.save(path)
    return path


@pytest.mark.parametrize(("cell", "cause"), [("#DIV/0!", "error #DIV/0!"), ("=1+1", "formula =1.1 was saved without")])
@pytest.mark.parametrize("place", [1, 2])
def test_a_spreadsheet_row_without_values_is_named(tmp_path, cell, cause, place):
    lines = [(1, 2), (3, 4)]
    lines.insert(place, (cell, cell))
    path = workbook(tmp_path / "a.xlsx", ("x", "t"), *lines)
    with pytest.raises(ak.BadInput, match=f"row {place + 2}, column x: .*{cause}"):
        tables.read_columns(path, {"x": Column(), "t": Column()}, (), {})
    with pytest.raises(ak.BadInput, match=f"row 2, column c: .*{cause}"):
        tables.read_counts(workbook(path, ("", "a", "b", "c"), ("u", 1, 2, cell), ("v", 1, 2, cell)), {})


def test_errors_in_other_columns_do_no_harm(tmp_path):
    path = workbook(tmp_path / "a.xlsx", ("x", "ratio"), (1, "#N/A"), (3, "=A3/2"), (None, "#DIV/0!", "#REF!"))
    assert list(tables.read_columns(path, {"x": Column()}, (), {})["x"]) == [1, 3]


def test_a_formula_saved_with_its_value_is_read_and_one_that_gives_nothing_is_empty(tmp_path):
    plain = workbook(tmp_path / "plain.xlsx", ("x", "t"), ("=1+1", 5), ("=B9", "=B9"))
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as saved:
        for name in source.namelist():
            xml = re.sub(rb"<f>1\+1</f><v ?/>", b"<f>1+1</f><v>2</v>", source.read(name))
            saved.writestr(name, xml.replace(b"><f>B9", b' t="str"><f>B9'))
    assert list(tables.read_columns(tmp_path / "a.xlsx", {"x": Column()}, (), {})["x"]) == [2]


NAMED = "name,x,t\na,1,10\nb,2,30\nc,4,20\n"


@pytest.mark.parametrize(
    "end", ["Total,7,60", " TOTALS: ,7,60", "Grand total,,60", "\nSum,7,60\nAverage,2.3,20", ",Total,60", "Summe,7,60"]
)
@pytest.mark.parametrize("workbook", [False, True])
def test_a_row_of_totals_is_left_out_with_a_warning(tmp_path, end, workbook):
    path = tmp_path / ("a.xlsx" if workbook else "a.csv")
    path.write_text(NAMED + end)
    if workbook:
        book = openpyxl.Workbook()
        for line in (NAMED + end).splitlines():
            book.active.append([int(x) if x.isdigit() else x for x in line.split(",")])
        book.save(path)
    with pytest.warns(Doubt, match=r"Row [567] of a\.\w+ is labelled \w+.*, so it was left out"):
        found = tables.read_columns(path, {"x": Column(), "t": Column()}, (), {})
    assert (list(found["x"]), list(found["t"])) == ([1, 2, 4], [10, 30, 20])


def test_other_rows_of_sums(tmp_path, recwarn):
    assert read(tmp_path, "kind,x,t\ntotal,1,10\npart,2,30\ntotal,4,20\n")["x"] == [1, 2, 4] and not recwarn
    with pytest.raises(ak.BadInput, match="row 5: North Total is the sum"):
        read(tmp_path, NAMED + "North Total,7,60\nd,5,5\n")
    with pytest.warns(Doubt, match=r"Row 5 .* is the sum of the rows above it. It was read as data"):
        assert read(tmp_path, NAMED + ",7,60\n")["x"] == [1, 2, 4, 7]


@pytest.mark.parametrize("label", ["Total:", "All"])
def test_the_margins_of_a_two_way_table(tmp_path, label):
    (tmp_path / "a.csv").write_text(f",u,v\na,1,2\nb,3,4\n{label},4,6\n")
    with pytest.raises(ak.BadInput, match=f"column {label}"):
        tables.read_counts(tmp_path / "a.csv", {})
