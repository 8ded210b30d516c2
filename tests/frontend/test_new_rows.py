"""What a model knows of its columns and labels wins over a guess from the file."""

import datetime

import bambi
import numpy as np
import openpyxl
import pandas as pd
import pymc as pm
import pytest

import answerkey as ak
from answerkey import new_rows
from answerkey.course import Doubt

DAYS = list(pd.date_range("2020-01-07", periods=2))


@pytest.fixture
def read(tmp_path):
    def read(model, content, name="new.csv"):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return {name: list(x) for name, x in new_rows.read(tmp_path / name, model, []).items()}

    return read


def grouped(levels, **others):
    rng, size = np.random.default_rng(0), 3 * len(levels)
    data = pd.DataFrame({"g": levels * 3, "x": rng.normal(size=size), "y": rng.normal(size=size), **others})
    return bambi.Model("y ~ x + (1|g)", data, categorical="g")


def linear(**columns):
    with pm.Model() as model:
        mean = sum(pm.Normal(f"w_{name}") * pm.Data(name, np.array(x)) for name, x in columns.items())
        pm.Normal("y", mean, observed=[1.0, 2, 3])
    return model


def test_case_counts_in_a_header_where_it_counts_in_the_model(read):
    model = linear(t=[1.0, 2, 3], T=[10.0, 20, 40])
    assert read(model, "T,t\n300,1\n") == {"t": [1], "T": [300]}
    with pytest.raises(ak.BadInput, match="no column 'T'"):
        read(model, "t,temp\n1,300\n")
    with pytest.raises(ak.BadInput, match="no column 'x'"):
        read(grouped(["a", "b"], X=0), "g,X\na,1\n")


@pytest.mark.parametrize(
    ("levels", "typed", "meant"),
    [
        (["AA", "Aa", "BB"], ["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["North", "South"], [" NORTH", "east", "East"], ["North", "east", "east"]),
        (["CA", "SD", "Total"], ["CA", "Total", "SD"], ["CA", "Total", "SD"]),
        (["007", "012"], ["7", "012", "8"], ["007", "012", "8"]),
        (["07", "7"], ["7", "07"], ["7", "07"]),
        ([2**53, 2**53 + 1], [str(2**53 + 1)], [2**53 + 1]),
        ([1, 2], ["2.0", "3"], [2, 3]),
        ([True, False], ["F", "T"], [False, True]),
        (DAYS, ["2020-01-08", "2020-01-07 00:00:00"], DAYS[::-1]),
        ([x.tz_localize("CET") for x in DAYS], ["2020-01-08"], [DAYS[1].tz_localize("CET")]),
        ([x.date() for x in DAYS], ["2020-01-09"], [datetime.date(2020, 1, 9)]),
    ],
)
def test_labels(read, levels, typed, meant):
    assert read(grouped(levels), "g,x\n" + "".join(f"{x},0\n" for x in typed))["g"] == meant


def test_a_date_that_could_be_two_days_is_refused(read):
    with pytest.raises(ak.BadInput, match="row 2, column g"):
        read(grouped(DAYS), "g,x\n01/08/2020,1\n")


def test_windows_text_never_turns_an_old_group_into_a_new_one(read):
    with pytest.warns(Doubt, match="Genève"):
        found = read(grouped(["Zürich", "Köln"]), "g,x\nZürich,1\nGenève,2\n".encode("cp1252"))
    assert found["g"] == ["Zürich", "Genève"]
    for city, encoding in [("Москва", "cp1251"), ("Plzeň", "cp1250"), ("Zürich", "mac_roman")]:
        with pytest.raises(ak.BadInput, match="UTF-8"):
            read(grouped([city, "Bern"]), f"g,x\n{city},1\n".encode(encoding))


def test_true_and_false_feed_only_an_input_of_two_values(read):
    assert read(linear(treated=[True, False, True]), "treated\nTrue\nno\n") == {"treated": [1, 0]}
    with pytest.raises(ak.BadInput, match="row 2, column dose"):
        read(linear(dose=[1.0, 0, 2]), "dose\nTrue\n")


@pytest.mark.parametrize("renamed", [["dose=mg", "dose=ml"], ["dose="], ["dose"], ["dosage=mg"]])
def test_a_column_is_taken_from_one_named_header(tmp_path, renamed):
    (path := tmp_path / "new.csv").write_text(",mg,ml\n1,2,3\n")
    with pytest.raises(ak.BadInput, match=renamed[0].partition("=")[0]):
        new_rows.read(path, linear(dose=[1.0, 2, 3]), renamed)


def test_a_subtotal_is_refused(read):
    with pytest.raises(ak.BadInput, match="row 4: Subtotal"):
        read(linear(x=[1.0, 2, 3]), "who,x\nAnn,1\nBob,2\nSubtotal,3\nCy,7\n")


@pytest.mark.parametrize("first", [3, 0.5])
def test_a_decimal_comma_in_one_column_casts_doubt_on_a_point_in_another(read, tmp_path, first):
    book, model = openpyxl.Workbook(), linear(x=[1.0, 2, 3], visits=[5.0, 1, 2])
    for row in [["x", "visits"], ["1,5", first], ["1.250,5", "1.200"]]:
        book.active.append(row)
    book.save(tmp_path / "new.xlsx")
    for content, name in [(None, "new.xlsx"), ("x\tvisits\n1,5\t3\n2\t1.200\n", "new.tsv")]:
        with pytest.raises(ak.BadInput, match=r"row 3, column visits: 1\.200 is ambiguous"):
            read(model, content, name)
