"""Every word on the run page is true, at both sizes and in both languages."""

import re
import typing

import pytest

from ledgerflow import Client, Fail, Workflow, approval, documents, parallel, sleep, wait_for
from ledgerflow.orchestrator.deploys import deploys
from tests.apps import outcomes, stale
from tests.client.test_item_repairs import GONE, RESET, SLOW, failing
from tests.support.browser import chromium, expect, needs_chromium, shoot
from tests.support.helpers import node, run_one
from tests.support.serving import serving
from tests.workbench import words
from tests.workbench.accessibility import serious_findings
from tests.workbench.conftest import CHINESE, DESKTOP, ENGLISH, PHONE
from tests.workbench.test_workbench_decisions import button, centre, refresh

pytestmark = [pytest.mark.slow, needs_chromium]


@pytest.fixture(scope="module")
def site(ledgerflow_database_url):
    with Client(ledgerflow_database_url) as client, serving(client) as url, chromium() as browser:
        yield url, browser


@pytest.fixture(params=[(DESKTOP, ENGLISH), pytest.param((PHONE, CHINESE), marks=pytest.mark.slow)], ids=["en", "zh"])
def screen(request):
    return request.param


@pytest.fixture
def open_run(visit, screen, request):
    """The page's `say` gives a phrase of the run page in its language. Its picture is taken at the test's end."""
    (width, locale), pages = screen, []

    def say(phrase, **values):
        area = next(area for area in ("run", "node", "vocabulary") if phrase in dict(words.entries(area)))
        return words.translate(locale, phrase, area=area, **values)

    def open_run(run, query=""):
        pages.append(page := visit(f"/runs/{run.id}{query}", width=width, locale=locale))
        page.say, page.press = say, lambda phrase, **values: button(page, say(phrase, **values)).first.click()
        return page

    outcomes.broken.clear()
    yield open_run
    for page in pages:
        shoot(page, request.node.name)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width


def confirm(page, phrase):
    button(page.locator("dialog"), page.say(phrase)).click()
    expect(page.locator("dialog")).to_have_count(0)


@pytest.mark.slow
def test_a_job_that_never_confirms_is_not_called_cancelled(kit, open_run):
    run = kit.run(outcomes.rendering)
    run.cancel()
    page = open_run(run)
    page.press("Stop waiting")
    confirm(page, "Stop waiting")
    expect(page.locator(".run-status")).to_contain_text(page.say("A job may still be running"))
    expect(page.locator(".node[data-path=render]")).to_contain_text(page.say("Not confirmed"))


@pytest.mark.slow
def test_a_skipped_compensation_is_not_called_undone(kit, open_run):
    run = kit.run(outcomes.ordering)
    run.rollback()
    page = open_run(run)
    page.press("Skip")
    warning = "The action is not undone, and stays in effect. The rollback goes on with the others."
    expect(page.locator("dialog")).to_contain_text(page.say(warning))
    confirm(page, "Skip it")
    expect(page.locator("main")).to_contain_text(page.say("Some of the run's actions are still in effect."))
    expect(page.locator(".notice", has_text=page.say("Not everything was undone"))).to_contain_text("reserve")
    expect(page.locator("main")).not_to_contain_text(page.say("The actions that have a compensation were undone."))
    expect(page.locator(".node[data-kind=rollback]")).to_contain_text(page.say("Partly done"))


def test_cancelled_and_skipped_items_are_not_counted_as_done(kit, open_run):
    run = kit.run(outcomes.checking, {"numbers": [0, 1, 2, 3]})
    run.approve("pages[0]/check")
    run.skip("pages[0]/go")
    run.cancel()
    page = open_run(run)
    tally = [("{succeeded} of {total} done", {"succeeded": 0, "total": 4}), ("{n} skipped", {"n": 1})]
    for phrase, values in [*tally, ("{n} cancelled", {"n": 3})]:
        expect(page.locator(".tray")).to_contain_text(page.say(phrase, **values))


def test_a_cancel_with_an_unknown_action_shows_and_the_history_has_the_verdict(kit, open_run):
    run = kit.run(stale.payment)
    page = open_run(run)
    page.press("Cancel run")
    expect(page.locator("dialog .notice")).to_contain_text("charge")
    confirm(page, "Cancel the run")
    expect(page.locator(".run-status")).to_contain_text(page.say("Cancelling"))
    expect(page.locator("main")).to_contain_text(page.say("{name} asked to cancel this run", name="ana"))
    expect(button(page, page.say("Cancel run"))).to_have_count(0)
    expect(page.locator(".receipt")).to_have_count(0)  # The question is still open.
    run.resolve("charge", happened=False, by="ben")
    page.get_by_role("tab", name=page.say("History")).click()
    verdict = page.say("{what} · by {name}", what=page.say("Settled: it did not happen"), name="ben")
    expect(page.get_by_role("tabpanel")).to_contain_text(verdict)


def test_the_history_has_words_for_every_type_of_event():
    worded = re.findall(r'(?m)^  "(\w+\.\w+)":', (words.SCRIPTS / "run/history.js").read_text())
    assert sorted(worded) == sorted(typing.get_args(documents.EventType))


@pytest.mark.slow
def test_a_skipped_item_can_be_repaired(kit, open_run):
    run = failing(kit, outcomes.crawl(), 3, {1: GONE})
    run.skip("pages[1]/fetch")
    page = open_run(run)
    button(page.locator(".notice"), "pages[1]/fetch").click()
    with page.expect_response("**/retry"):
        button(page.locator(".inspector"), page.say("Retry")).click()
    assert run.result() == 3
    expect(page.locator(".run-status")).to_have_text(page.say("Completed"))


def test_a_default_input_is_shown(kit, open_run):
    page = open_run(kit.run(outcomes.labelling, {"parcel": {}}), "?node=label")
    expect(page.locator(".inspector dd", has_text="EUR").last).to_contain_text(page.say("default"))
    expect(page.locator(".inspector")).to_contain_text(page.say("Its default"))
    page.get_by_role("tab", name=page.say("Input")).click()
    expect(page.get_by_role("tabpanel")).to_contain_text("EUR")


def test_the_chart_follows_a_deploy(kit, open_run):
    old, new = (Workflow("moving", steps=[wait_for("go"), node(name)]) for name in ("by_post", "by_courier"))
    run = kit.run(old)
    page = open_run(run)
    expect(page.locator(".canvas")).to_contain_text("by_post")
    kit.register(new)
    assert kit.ledger.transact(run.id, lambda view: deploys.move(view, [deploys.Judge(old.graph, new.graph)]))
    expect(page.locator(".canvas")).to_contain_text("by_courier")
    expect(page.locator(".canvas")).not_to_contain_text("by_post")


@pytest.mark.slow
def test_the_live_node_of_a_long_loop_is_shown(kit, visit):
    run = kit.start(outcomes.endless)
    for _ in range(2 * 1200):
        run_one(kit)
    for width in (DESKTOP, PHONE):
        page = visit(f"/runs/{run.id}", width=width)
        expect(page.locator('.node[data-path="never@1201"]')).to_contain_text("Queued")
        expect(page.locator(".inspector")).to_contain_text("Round 1,201")


def test_a_long_error_leaves_the_controls_on_the_screen(kit, open_run):
    outcomes.broken[1] = Fail("noisy", "A line of a long error.\n" * 200 + "x" * 2000)
    page = open_run(kit.run(outcomes.crawl(), {"numbers": [1]}))
    for control in ("Retry", "Skip"):
        expect(button(page, page.say(control))).to_be_in_viewport(ratio=1)


def test_failed_items_are_grouped_by_cause_and_retried_together(kit, open_run):
    causes = dict(enumerate([GONE] * 3 + [SLOW] * 20 + [RESET] * 7))
    run = failing(kit, outcomes.crawl(), 40, causes)
    page = open_run(run)
    assert serious_findings(page) == []
    with page.expect_response("**/retry"):
        page.press("Retry this item|Retry these {n} items", n=20)
    kit.drain()
    assert outcomes.fetched == list(range(3, 23))
    expect(page.locator(".tray")).to_contain_text(page.say("{n} failed", n=10))
    expect(page.locator(".notice", has_text="ConnectionResetError")).to_have_count(1)


def test_no_notice_moves_a_card(kit, open_run):
    branches = [node("draft"), approval("check", of="draft")], [sleep("pause", 60)], [wait_for("go"), stale.charge]
    run = kit.run(Workflow("busy", steps=[parallel(*branches)]))
    page = open_run(run)
    approve = page.locator(".review [data-decides]").first
    spot = centre(approve)
    run.skip("pause")
    run.signal("go")
    refresh(page)
    expect(page.locator(".notice", has_text=page.say("Skipped by hand"))).to_be_visible()
    expect(button(page.locator(".notice"), page.say("It happened"))).to_be_visible()
    assert centre(approve) == spot


def test_no_rollback_is_offered_with_nothing_to_undo_and_the_list_has_the_caveats(kit, open_run):
    kit.run(stale.payment).pause(by="Cleo")
    kit.run(outcomes.rendering).cancel(wait_for_jobs=False)
    page = open_run(kit.run(Workflow("early", steps=[stale.confirm, outcomes.reserve])))
    expect(button(page, page.say("Retry")).first).to_be_visible()
    expect(button(page, page.say("Roll back"))).to_have_count(0)
    page.goto(page.url.rpartition("/")[0])
    expect(page.locator(".runs tr", has_text="render")).to_contain_text(page.say("A job may still be running"))
    expect(page.locator(".runs .tag", has_text="Cleo")).to_be_visible()
