"""What the workbench says about an edit that a validator checks, and which controls it takes from the engine."""

import pytest

from ledgerflow import Client, Workflow, guard, sleep
from tests.apps import service, values
from tests.support.browser import chromium, expect, needs_chromium, press, shoot
from tests.support.serving import serving
from tests.workbench.test_workbench_decisions import button, refresh

pytestmark = [pytest.mark.slow, needs_chromium]
WRONG = ["Too late", "no longer waiting", "not recorded"]


@pytest.fixture(scope="module")
def server(ledgerflow_database_url):
    with Client(ledgerflow_database_url, check_timeout=0) as client:
        yield client


@pytest.fixture(scope="module")
def site(server):
    with serving(server) as url, chromium() as browser:
        yield url, browser


def approve_with_amount(page, amount):
    page.get_by_label("Amount").fill(amount)
    with page.expect_response("**/approve") as reply:
        press(page, "Approve with edits")
    return reply.value.status


def says_nothing_wrong(page):
    text = page.locator("main").inner_text()
    return not [words for words in WRONG if words in text]


def test_an_edit_that_is_refused_at_once_shows_why_and_is_kept(kit, server, visit, monkeypatch):
    run = kit.run(values.payment, {"amount": 5})
    monkeypatch.setattr(server.session, "verdicts", kit.client.session.verdicts)  # The kit checks at once.
    page = visit(f"/runs/{run.id}")
    press(page, "Edit")
    page.get_by_label("Comment").fill("Agreed by phone")
    assert approve_with_amount(page, "13") == 422
    expect(page.locator(".review [role=alert]:visible")).to_contain_text("unlucky")
    expect(page.get_by_label("Amount")).to_have_value("13")
    expect(page.get_by_label("Comment")).to_have_value("Agreed by phone")
    shoot(page, "edit-refused")
    assert approve_with_amount(page, "7") == 200
    expect(page.locator(".receipt")).to_contain_text("Approved.")
    assert run.result() == "700 at 1"


@pytest.mark.parametrize("where", ["/runs/{}", pytest.param("/inbox", marks=pytest.mark.slow)])
def test_an_edit_that_is_still_being_checked_says_so_and_then_gives_the_verdict(kit, visit, where):
    run = kit.run(values.payment, {"amount": 5})
    page = visit(where.format(run.id))
    card = page.locator(".review")
    press(page, "Edit")
    assert approve_with_amount(page, "13") == 202
    with page.expect_response(lambda reply: "/approvals?" in reply.url or "/inbox?" in reply.url):
        refresh(page)
    expect(card).to_contain_text("Not accepted yet")
    expect(button(page, "Reject")).to_have_count(0)
    expect(button(page, "Clear finished")).to_have_count(0)
    shoot(page, "edit-checking")
    assert says_nothing_wrong(page)

    kit.drain()
    expect(card).to_contain_text("unlucky")
    expect(card).not_to_contain_text("Not accepted yet")
    expect(page.get_by_label("Amount")).to_have_value("13")
    assert says_nothing_wrong(page)

    assert approve_with_amount(page, "7") == 202
    assert run.result() == "700 at 1"
    expect(page.locator(".receipt")).to_contain_text("Approved.")
    assert says_nothing_wrong(page)


@pytest.mark.slow
def test_a_run_that_is_cancelled_during_the_check_says_that_the_edit_was_not_used(kit, visit):
    run = kit.run(values.payment, {"amount": 5})
    page = visit(f"/runs/{run.id}")
    press(page, "Edit")
    assert approve_with_amount(page, "7") == 202
    run.cancel()
    expect(page.locator(".review")).to_contain_text("so it was not used")
    expect(button(page, "Approve with edits")).to_have_count(0)
    expect(page.get_by_label("Amount")).to_have_value("7")


def test_kinds_that_the_workbench_has_never_heard_of_draw_and_work(kit, visit):
    run = kit.run(Workflow("novel", steps=[guard("careful", do=[service.broken], always=[service.book])]))
    page = visit("/workflows")

    def rename_kinds(route):
        reply = route.fetch()
        route.fulfill(response=reply, body=reply.text().replace('"step"', '"gadget"').replace('"guard"', '"shell"'))

    page.route(lambda url: "/api/" in url and "/stream" not in url, rename_kinds)
    page.goto(page.url.replace("/workflows", f"/runs/{run.id}"))
    expect(page.locator(".frame > .node[data-kind=shell]")).to_contain_text("Shell")
    expect(page.locator(".frame .node[data-kind=gadget]")).to_contain_text("Failed")
    expect(page.locator(".inspector")).to_contain_text("Gadget")
    shoot(page, "unknown-kinds")
    press(page, "Take over by hand")
    page.get_by_label("Output", exact=True).fill("by hand")
    with page.expect_response("**/supply"):
        press(page, "Use this result")
    assert run.result() == "by hand"
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.slow
def test_a_failed_run_whose_fork_took_its_place_leads_there(kit, visit):
    run = kit.run(Workflow("booking", steps=[service.broken, sleep("pause", 60), service.book]))
    kit.replace(service.broken, "mended")
    fork = run.fork("broken")
    page = visit(f"/runs/{run.id}")
    expect(page.locator(".notice .button:not(.quiet)")).to_have_count(0)
    page.get_by_role("link", name="Go on with that run").click()
    page.wait_for_url(f"**/runs/{fork.id}")
