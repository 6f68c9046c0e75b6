"""The workbench speaks the browser's language, and writes numbers and times in the reader's form."""

import pytest

from ledgerflow import Client
from tests.support.browser import chromium, expect, needs_chromium
from tests.support.serving import serving
from tests.workbench.accessibility import serious_findings
from tests.workbench.conftest import CHINESE, ENGLISH, on_both_screens

pytestmark = [pytest.mark.slow, needs_chromium]
FORMATS = """async () => {
  const { count, duration, spending } = await import("/static/js/lib/format.js");
  return [document.documentElement.lang, count(1234.5), duration(125), spending({ requests: 1, tokens: 2000 })];
}"""


@pytest.fixture(scope="module")
def site(ledgerflow_database_url):
    with Client(ledgerflow_database_url) as client, serving(client) as url, chromium() as browser:
        yield url, browser


@pytest.mark.parametrize(
    ("locale", "shown"),
    [
        (ENGLISH, ["en-US", "1,234.5", "2 min 5 sec", "1 request · 2,000 tokens"]),
        (CHINESE, ["zh-CN", "1,234.5", "2分钟 5秒", "1 次请求 · 2,000 个词元"]),
        ("de-DE", ["en", "1.234,5", "2 min 5 sec", "1 request · 2.000 tokens"]),
    ],
)
def test_words_and_formats_follow_the_browser(visit, shown):
    assert visit("/workflows").evaluate(FORMATS) == shown


@on_both_screens
def test_a_refusal_reaches_the_reader_in_their_language(visit, locale):
    page = visit("/workflows")
    page.goto(page.url.replace("/workflows", "/workflows/nothing"))
    expect(page.locator("main")).to_contain_text(page.t("This page cannot be shown"))
    expect(page.locator("main")).to_contain_text("没有这个名称的工作流" if locale == CHINESE else "nothing")
    assert serious_findings(page) == []
