"""The list of runs: finding, causes, and acting on a selection."""

import re
from pathlib import Path

import pytest

from ledgerflow import Client, Workflow, wait_for
from ledgerflow.models.queries.filters import FILTERS
from ledgerflow.web.app import STATIC
from tests.support.browser import chromium, expect, needs_chromium, press, shoot
from tests.support.helpers import fail, flow, node
from tests.support.serving import serving
from tests.workbench.accessibility import serious_findings
from tests.workbench.conftest import DESKTOP, PHONE, on_both_screens

pytestmark = [pytest.mark.slow, needs_chromium]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def site(ledgerflow_database_url):
    with Client(ledgerflow_database_url) as client, serving(client) as url, chromium() as browser:
        yield url, browser


def test_the_page_has_a_control_for_every_filter():
    source = Path(STATIC, "js/selection/filters.js").read_text()
    assert set(re.findall(r"^  (\w+): t\(", source, re.MULTILINE)) == set(FILTERS)


@pytest.mark.slow
@on_both_screens
def test_an_outage_is_one_look_and_one_press(kit, visit, width):
    broken = [kit.run(flow(node("call", fail)), labels={"note": MARKUP}) for _ in range(3)]
    other = kit.run(Workflow("other", steps=[node("parse", fail)]))
    page = visit("/runs")
    page.get_by_role("link", name=page.t("{n} failed: see why", n=4)).click()
    expect(page.locator(".causes tbody tr")).to_have_count(2)
    shoot(page, f"causes-{width}")
    page.get_by_role("link", name="flow · call · broken").click()
    expect(page.locator(".runs tbody tr")).to_have_count(3)
    assert serious_findings(page) == []
    press(page, page.t("Retry all…"))
    expect(page.locator("dialog h2")).to_contain_text("3")
    late = kit.run(flow(node("call", fail)))
    shoot(page, f"retry-all-{width}")
    press(page, page.t("Retry them"))
    expect(page.locator(".outcome .notice strong")).to_contain_text("3")
    expect(page.locator(".outcome li")).to_contain_text(page.t("Changed since the count"))
    page.get_by_text(page.t("More filters")).click()
    shoot(page, f"retried-{width}")
    assert [run.status() for run in (*broken, other, late)] == ["running"] * 3 + ["failed"] * 2


@pytest.mark.parametrize("width", [DESKTOP, pytest.param(PHONE, marks=pytest.mark.slow)])
def test_back_keeps_the_filters_and_the_page_and_a_search_opens_its_run(kit, visit):
    kit.register(flow(wait_for("go")))
    runs = sorted(kit.client.start_many("flow", [{}] * 105, labels={"region": "eu"}), key=lambda run: run.id)
    page = visit("/runs", roles=["view"])
    page.get_by_label("Search").fill("region=eu")
    page.wait_for_url("**/runs?search=*")
    rows = page.locator(".runs tbody tr")
    expect(page.locator(".tally")).to_have_text("105 runs")
    for newest in (runs[54], runs[4]):
        press(page, "Older")
        expect(rows.first).to_contain_text(newest.id[-12:])
    rows.first.get_by_role("link").click()
    page.wait_for_url(f"**/runs/{runs[4].id}")
    expect(rows).to_have_count(0)
    page.go_back()
    expect(rows).to_have_count(5)
    expect(page.get_by_label("Search")).to_have_value("region=eu")
    press(page, "Newer")
    expect(rows.first).to_contain_text(runs[54].id[-12:])
    page.get_by_label("Search").fill(runs[70].id[-12:])
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/runs/{runs[70].id}")
