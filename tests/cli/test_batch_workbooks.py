"""Which sheet and rows of a workbook are read, and the workbooks that are refused."""

import io
import subprocess
import sys
import tracemalloc
from datetime import date
from zipfile import ZipFile

import pytest
from openpyxl.utils.datetime import MAC_EPOCH

from ledgerflow.batches import reading, text
from ledgerflow.batches.records import Options
from ledgerflow.common.errors import InvalidInput, PayloadTooLarge
from tests.support.spreadsheets import read, saved, workbook

SCHEMA = {
    "properties": {
        "name": {"type": "string"},
        "count": {"type": "integer"},
        "due": {"type": "string", "format": "date"},
    },
    "required": ["name", "count"],
    "additionalProperties": False,
}
HEADER = ("Name", "Count", "Due")
ANA, BEN = {"name": "Ana", "count": 1}, {"name": "Ben", "count": 2}


def inputs(book, edits=None, **options):
    return read("a.xlsx", saved(book, edits), SCHEMA, **options)[0]


def test_the_table_is_found_below_a_title_and_past_a_wrong_dimension():
    book = workbook(One=[("Orders",), (), (None, *HEADER), (None, " Ana ", 1), (" ",), (None, "Ben", 2)])
    book["One"].merge_cells("A1:D2")
    found, notes = read("a.xlsx", saved(book, {'ref="A1:D6"': 'ref="A1"'}), SCHEMA)
    assert (found, notes) == ([ANA, BEN], ["Row 3 of a.xlsx is the header. What is above it was left out."])


def test_the_one_visible_sheet_with_the_columns_is_read():
    book = workbook(Notes=[("Name",), ("Who ordered",)], Old=[HEADER, ("Ben", 2)], May=[HEADER, ("Ana", 1)], Empty=[])
    with pytest.raises(InvalidInput, match=r"'Old', 'May'\. Choose one with --sheet"):
        inputs(book)
    with pytest.raises(InvalidInput, match="Did you mean 'May'"):
        inputs(book, sheet="Mayy")
    book["Old"].sheet_state = "hidden"
    assert read("a.xlsx", saved(book), SCHEMA) == ([ANA], ["Only sheet 'May' of a.xlsx was read."])
    assert inputs(book, sheet="old") == [BEN]


def test_hidden_rows_are_neither_started_nor_dropped_unasked():
    book = workbook(One=[HEADER, ("Ana", 1), (), ("Ben", 2)])
    book["One"].row_dimensions[3].hidden = book["One"].row_dimensions[4].hidden = True
    with pytest.raises(InvalidInput, match=r"Row 4 of a\.xlsx is hidden.*--hidden-rows"):
        inputs(book)
    assert inputs(book, hidden_rows="include") == [ANA, BEN]
    assert inputs(book, hidden_rows="skip") == [ANA]


def test_a_cell_merged_over_rows_is_refused():
    book = workbook(One=[HEADER, ("Ana", 1, date(2031, 12, 24)), ("Ben", 2)])
    book["One"].merge_cells("C2:C3")
    with pytest.raises(InvalidInput, match="C2:C3 are merged"):
        inputs(book)
    assert inputs(book, ignored=["due"]) == [ANA, BEN]


def test_a_formula_gives_its_saved_result():
    book = workbook(One=[HEADER, ("Ben", "=1+1", '=""')])
    empty = {'<c r="C2">': '<c r="C2" t="str">'}
    two, zero = ({"<f>1+1</f><v />": f"<f>1+1</f><v>{result}</v>", **empty} for result in (2, 0))
    assert inputs(book, two) == [BEN]
    assert inputs(book, {**zero, ' fullCalcOnLoad="1"': ""}) == [{"name": "Ben", "count": 0}]
    with pytest.raises(InvalidInput, match="no saved result"):
        inputs(book, zero)  # As XlsxWriter saves every formula.


def test_an_ignored_column_may_hold_anything():
    book = workbook(One=[(*HEADER, "Check"), ("Ana", 1, None, "#REF!"), ("Ben", 2, None, "=A1")])
    assert inputs(book, ignored=["check"]) == [ANA, BEN]


def test_dates_counted_from_1904():
    book = workbook(One=[HEADER, ("Ana", 1, date(2031, 12, 24))])
    book.epoch = MAC_EPOCH
    assert inputs(book) == [{**ANA, "due": "2031-12-24"}]


def test_what_is_no_workbook_is_refused():
    book = workbook(One=[HEADER, *[("Ana", 1)] * 30, ("Ben", 77)])
    with ZipFile(other := io.BytesIO(), "w") as archive:
        archive.writestr("content.xml", "<a/>")
    broken = [saved(book)[:-200], saved(book, {"</sheetData>": ""}), saved(book, {"<v>77</v>": "<v>x</v>"})]
    for data in (b"", b"name,count\nAna,1\n", b"\xd0\xcf\x11\xe0" * 200, other.getvalue(), *broken):
        with pytest.raises(InvalidInput, match=r"is not an \.xlsx workbook, or is damaged"):
            read("a.xlsx", data, SCHEMA)
    with pytest.raises(InvalidInput, match="--format xlsx"):
        read("a.csv", saved(book), SCHEMA)


def test_the_size_limit_holds_for_the_unpacked_workbook(monkeypatch):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(PayloadTooLarge, match="once unpacked, is over the limit of 1 MB"):
        inputs(workbook(One=[HEADER]), {"<sheetData>": "<sheetData>" + " " * 2**20})


def test_a_sheet_is_streamed():
    def peak(rows):
        row = '<row ht="15"><c t="inlineStr"><is><t>Ana</t></is></c><c><v>1</v></c></row>'
        data = saved(workbook(One=[HEADER]), {"</sheetData>": row * rows + "</sheetData>"})
        tracemalloc.start()
        try:
            assert sum(record.data == ANA for record in reading.read("a.xlsx", data, SCHEMA, Options()).records) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(6000) - peak(1000) < 5000 * 200  # The XML parser keeps an empty element for each row.


def test_the_readers_need_no_terminal():
    code = "import sys, ledgerflow.batches.reading, ledgerflow.batches.workbooks; sys.exit('click' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
