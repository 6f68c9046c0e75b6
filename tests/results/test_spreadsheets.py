"""Text stays text, and nothing is lost, in the files that spreadsheets open."""

import csv
import io
import shutil
import subprocess
import tracemalloc

import openpyxl
import pytest
from openpyxl.utils.escape import unescape

from ledgerflow.models.documents import Result
from ledgerflow.results import files, workbooks
from ledgerflow.results.columns import MOST_FIELDS, Columns

MARKED = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1+1", "\t=1", "＝1+1", "007", "110101199003071234", "12E3"]
PLAIN = ["会议纪要 😀", "a;=1+1", 'one, "two"\nthree', "-12.50", "0.5", "a\x07b", "_x0041_", "<r><t>x</r>", "{=1}"]


def result(input=None, output=None):
    return dict.fromkeys(Result.__annotations__) | {"status": "completed", "input": input, "output": output}


def written(format_, results):
    files.write(file := io.BytesIO(), format_, results, Columns())
    return file.getvalue()


def csv_rows(*results):
    return list(csv.reader(io.StringIO(written("csv", results).decode("utf-8-sig"), newline="")))


def sheets(*results):
    return openpyxl.load_workbook(io.BytesIO(written("xlsx", results))).worksheets


def test_a_workbook_holds_any_text_as_it_is():
    texts = MARKED + PLAIN
    (sheet,) = sheets(*(result({"=name": text}) for text in texts))
    assert [(cell.data_type, unescape(cell.value)) for cell in sheet["A"]] == [("s", one) for one in ["=name", *texts]]


def test_a_workbook_keeps_types_and_all_digits():
    values = [12, -0.5, True, None, 12345678901234567890, ["a", "中"], "a\0b\ud800"]
    (sheet,) = sheets(*(result({"value": value}) for value in values))
    wanted = [12, -0.5, True, None, "12345678901234567890", '["a", "中"]', r"a\x00b\ud800"]
    assert [cell.value for cell in sheet["A"][1:]] == wanted


def test_csv_marks_only_what_a_spreadsheet_would_run_or_garble():
    rows = csv_rows(*(result({"=name": value}) for value in [*MARKED, *PLAIN, -5, False]))
    assert [row[0] for row in rows] == ["'=name", *(f"'{text}" for text in MARKED), *PLAIN, "-5", "false"]
    assert written("csv", []).startswith(b"\xef\xbb\xbf")


def test_what_exceeds_excels_limits_goes_on_in_the_next_column_or_sheet(monkeypatch):
    monkeypatch.setattr(workbooks, "SHEET_ROWS", 3)
    long = "😀" * 20_000 + "end"
    first, second = sheets(result({"text": long}), *(result({"text": text}) for text in "abc"))
    header, row, _ = first.values
    assert header[:3] == ("text", "text (part 2)", "status") and row[0] + row[1] == long
    assert len(row[0].encode("utf-16-le")) // 2 <= 32_767
    assert [row[0] for row in second.values] == ["text", "b", "c"]


def test_every_value_has_a_column_and_no_two_columns_share_a_name():
    wide = {"scores": dict.fromkeys(map(str, range(MOST_FIELDS + 1)), 1)}
    header, *rows = csv_rows(result({"status": "new", "a": {"b": 1}}, "text"), result({"a.b": 2}, {"late": 3} | wide))
    assert header[:7] == ["input.status", "a.b", "a.b~2", "status", "output", "output.late", "output.scores"]
    assert [row[:6] for row in rows] == [["new", "1", "", "completed", "text", ""], ["", "", "2", "completed", "", "3"]]
    assert rows[1][6].startswith('{"0": 1, ')


@pytest.mark.parametrize("format_", files.FORMATS)
def test_memory_stays_flat(format_, tmp_path):
    written(format_, [])  # The imports.
    many = (result({"text": f"{number:10000}"}) for number in range(500))
    tracemalloc.start()
    try:
        assert files.save(tmp_path / "out", format_, many, Columns()) == 500
        assert tracemalloc.get_traced_memory()[1] < 2 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not on PATH")
def test_a_real_spreadsheet_reads_the_workbook_as_it_was_written(tmp_path):
    texts = MARKED + PLAIN
    (tmp_path / "in.xlsx").write_bytes(written("xlsx", [result({"text": text}) for text in texts]))
    convert = ["--headless", "--convert-to", "csv:Text - txt - csv (StarCalc):44,34,76", "in.xlsx"]
    subprocess.run(
        ["soffice", f"-env:UserInstallation={(tmp_path / 'user').as_uri()}", *convert], cwd=tmp_path, check=True
    )
    with open(tmp_path / "in.csv", newline="", encoding="utf-8") as file:
        assert [row["text"] for row in csv.DictReader(file)] == texts
