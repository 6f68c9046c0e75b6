"""What the server says of a batch file reaches its reader in their language."""

import ast
import json
import re
from pathlib import Path

import pytest

from ledgerflow import Client, batches
from tests.apps.reviewing import invoices
from tests.reviews.pages import press
from tests.support.browser import chromium, expect, needs_chromium, shoot
from tests.support.serving import serving
from tests.workbench.conftest import CHINESE, PHONE
from tests.workbench.words import PLACEHOLDER, SCRIPTS, STRING

MAKERS = {"phrase", "InvalidInput", "PayloadTooLarge", "ValueError", "NotANumber", "Unreadable"}


def templates():
    for path in Path(batches.__file__).parent.glob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            is_message = isinstance(call, ast.Call) and getattr(call.func, "id", None) in MAKERS
            if is_message and isinstance(call.args[0], ast.Constant):
                yield call.args[0].value


def test_every_message_about_a_file_has_its_chinese():
    source = (SCRIPTS / "words" / "server" / "files.js").read_text()
    chinese = dict(map(json.loads, pair) for pair in re.findall(rf"({STRING}):\s*({STRING})", source))
    worded = {template for template in templates() if re.search("[a-z]", PLACEHOLDER.sub("", template))}
    assert set(chinese) == worded | {"Line", "Row", "Item", "{place}: {problem}."}
    for english, translation in chinese.items():
        assert set(PLACEHOLDER.findall(translation)) <= set(PLACEHOLDER.findall(english)), english


@pytest.fixture(scope="module")
def site(ledgerflow_database_url):
    with Client(ledgerflow_database_url) as client, serving(client) as url, chromium() as browser:
        yield url, browser


@needs_chromium
def test_bad_cells_are_explained_in_chinese_and_the_file_s_name_stays_as_it_is(kit, visit):
    kit.register(invoices)
    page = visit("/workflows/invoices/batch", width=PHONE, locale=CHINESE)
    content = b"supplier,amount\nAcme,5 USD\n,3\n"
    page.locator("input[type=file]").set_input_files(
        {"name": "{number}.csv", "mimeType": "text/csv", "buffer": content}
    )
    press(page, "Start the batch", "stats")
    problem = page.locator("form .problem")
    expect(problem).to_contain_text("{number}.csv 第 2 行：B 列的 'amount' 必须是数字")
    expect(problem).to_contain_text("第 3 行：A 列的 'supplier' 为空")
    expect(problem).not_to_contain_text("No run was started")
    shoot(page, "file-faults")
