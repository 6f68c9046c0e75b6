"""The spend page, and pausing from the workbench."""

import pytest

from ledgerflow import Budget, Client
from ledgerflow.testing import script
from tests.apps.spending import asking
from tests.support.browser import chromium, expect, needs_chromium, press, shoot
from tests.support.serving import serving
from tests.workbench.accessibility import serious_findings
from tests.workbench.conftest import on_both_screens

pytestmark = [pytest.mark.slow, needs_chromium]
MARKUP = "<b>Acme</b>"


@pytest.fixture(scope="module")
def site(ledgerflow_database_url):
    with Client(ledgerflow_database_url) as client, serving(client) as url, chromium() as browser:
        yield url, browser


@on_both_screens
def test_a_run_that_waits_leads_to_its_budget_and_an_addition_frees_it(kit, visit, width):
    kit.model(lambda request: script.reply("ok", tokens=(1000, 20)))
    for days_ago in (9, 4, 4, 3):
        kit.ledger.db.skew = -days_ago * 86400
        kit.run(asking("sales"))
    kit.ledger.db.skew = 0
    flow = asking(budget=Budget(requests=1, per="month", key="customer", name="each"), tenant="customer")
    run = [kit.run(flow, {"customer": MARKUP}) for _ in range(2)][-1]
    page = visit(f"/runs/{run.id}")
    link = page.get_by_role("link", name=page.t("See the budget"))
    link.wait_for()
    shoot(page, f"over-budget-{width}")
    link.click()
    expect(page.locator(".daily .columns > span > span")).to_have_count(4)
    expect(page.locator(".figures dd")).to_have_text(["5", "5,100", "5.3"])
    assert serious_findings(page) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    shoot(page, f"spend-{width}")
    press(page, page.t("Add more"))
    page.locator("dialog input").fill("1")
    press(page, page.t("Add"))
    expect(page.locator(".budgets")).to_contain_text("ana")
    kit.drain()
    assert run.result() == "ok"
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator(".figures dd").first).to_have_text("2")


@on_both_screens
def test_pausing_a_workflow_and_a_run(kit, visit, width):
    kit.model("ok")
    run = kit.start(asking())
    page = visit("/workflows/support")
    press(page, page.t("Pause"))
    press(page, page.t("Pause the workflow"))
    expect(page.locator(".notice", has_text="ana")).to_be_visible()
    shoot(page, f"paused-workflow-{width}")
    kit.drain()
    for path in ("/workflows", "/runs"):
        page.locator(f"nav a[href='{path}']").click()
        expect(page.locator("main")).to_contain_text(page.t("Paused by {name}", name="ana"))
    page = visit(f"/runs/{run.id}")
    page.locator(".notice", has_text="ana").wait_for()
    shoot(page, f"paused-run-{width}")
    press(page, page.t("Resume the workflow…"))
    press(page, page.t("Resume the workflow"))
    press(page, page.t("Pause"))
    expect(page.locator(".notice", has_text=page.t("{name} paused this run", name="ana"))).to_be_visible()
    press(page, page.t("Resume"))
    expect(page.locator(".notice", has_text="ana")).to_have_count(0)
    kit.drain()
    assert run.result() == "ok"
