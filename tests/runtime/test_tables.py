import csv
import io
import json
import math
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.errors import InputError
from edge_runtime.formats.table import format_csv, read_table

CLEAN = "path,plot,agb\na.laz,007,1.5\nb.laz,7,1200\nc.laz,x y,\n"


def table(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return read_table(tmp_path / "t.csv", "path")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("1.5", '"1,5"'),
        "Trial 2027,,\n\n" + CLEAN.replace("\nb", "\n,,\nb") + "\n\n",
        CLEAN.replace("path,plot,agb", " Path , PLOT,Agb ").replace(",1200", ", 1200 "),
        CLEAN.replace("y,", "y,NA"),
        CLEAN.replace("1200", '"1,200.0"'),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("1200", "1.200,0"),
        CLEAN.replace("1200", "1\N{NO-BREAK SPACE}200"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    found = table(tmp_path, text)
    assert found.text("plot") == ["007", "7", "x y"]
    assert found.numbers("agb")[:2] == [1.5, 1200]
    assert math.isnan(found.numbers("agb")[2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('path,agb\na,"1,234"\nb,900\n', "line 2.*decimals or thousands"),
        ("path;agb\na;900\nb;1.234\n", "line 3.*decimals or thousands"),
        ('path,agb\na,1.5\nb,"1,234"\n', "line 3.*not a plain number"),
        ("path,agb\na,12 g\n", "line 2.*not a plain number"),
        ("path,agb\na,1,5\n", "line 2 has more cells"),
        ("path,agb,AGB\na,1,2\n", "more than one column"),
        ("path,abg\na,1\n", "Did you mean 'abg'"),
        ("file,agb\na,1\n", "no header row"),
    ],
)
def test_an_unclear_table_gets_a_message(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text).numbers("agb")


def test_text_stays_text_in_a_spreadsheet():
    text = format_csv(["a"], [["=SUM(A1)", "@x", "007", "", -1.5, None, math.nan]])
    assert list(csv.reader(io.StringIO(text)))[1] == ["'=SUM(A1)", "'@x", "007", "", "-1.5", "", ""]


def test_a_cell_never_begins_a_new_row():
    text = format_csv(["a", "b", "c"], [["x\r=1", "y\0", "-34.6152"]])
    rows = list(csv.reader(io.StringIO(text, newline="")))
    assert rows[1:] == [["x\n=1", "y\ufffd", "-34.6152"]]


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    st.sampled_from([",.", ";,", "\t.", "\t,"]),
    st.booleans(),
)
def test_numbers_survive_any_locale(tmp_path_factory, cents, marks, grouped):
    out, other = io.StringIO(), ".,".replace(marks[1], "")
    cells = [f"{x / 100:_.2f}".replace(".", marks[1]).replace("_", other * grouped) for x in cents]
    csv.writer(out, delimiter=marks[0]).writerows([("path", "agb"), *(("a", x) for x in cells)])
    found = table(tmp_path_factory.getbasetemp(), out.getvalue())
    assert found.numbers("agb") == [x / 100 for x in cents]


@settings(max_examples=300)
@given(st.text('ab1.,;-e" \t\r\n\0#', max_size=30))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    try:
        found = table(tmp_path_factory.getbasetemp(), "path,agb\n" + text)
        assert len(found.numbers("agb")) == len(found.lines)
    except InputError as error:
        assert "t.csv" in str(error)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_a_damaged_workbook_is_read_or_refused(tmp_path_factory, seed):
    book, whole, rng = openpyxl.Workbook(), io.BytesIO(), np.random.default_rng(seed)
    for row in (["path", "agb"], ["a", 1.5], ["b", 2]):
        book.active.append(row)
    book.save(whole)
    path = tmp_path_factory.getbasetemp() / "t.xlsx"
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = bytearray(old.read(name))
            if "sheet1" in name:
                data[rng.integers(data.find(b"<sheetData"), len(data))] = rng.choice(list(b"9Z<-"))
            new.writestr(name, data)
    if seed % 5 == 0:
        path.write_bytes(path.read_bytes()[:-100])
    try:
        assert len(read_table(path, "path").numbers("agb")) <= 2
    except InputError as error:
        assert "t.xlsx" in str(error)


def test_inspect_tells_a_table_from_a_cloud(biomass, tmp_path):
    def facts(name, *options):
        return json.loads(biomass("inspect", tmp_path / name, "--json", *options).out)

    (tmp_path / "cuts.csv").write_text("plot,block,agb\n1,1,812\n2,1,640\n")
    book = openpyxl.Workbook()
    for row in (["plot", "block", "agb"], [1, 1, 812], [2, 1, 640]):
        book.active.append(row)
    book.save(tmp_path / "cuts.xlsx")
    assert facts("cuts.csv") == facts("cuts.xlsx")
    assert facts("cuts.csv")["first_rows"] == [["1", "1", "812"], ["2", "1", "640"]]
    (tmp_path / "cloud.csv").write_text("plot,x,y,z\n1,100,200,300\n")
    assert facts("cloud.csv", "--cloud-unit", "mm")["max_m"] == [0.1, 0.2, 0.3]
