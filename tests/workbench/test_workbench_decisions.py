"""In the workbench, a person's word counts once, and only for what they saw."""

import pytest

from ledgerflow import Client, tool
from ledgerflow.testing.script import tool_call
from tests.apps import stale
from tests.models.test_set_aside import refusing
from tests.support.browser import chromium, expect, needs_chromium, press, shoot
from tests.support.serving import serving
from tests.workbench.conftest import DESKTOP, PHONE
from tests.worker.test_agents import PAY, flow, helper, look, refund

pytestmark = [pytest.mark.slow, needs_chromium]
STALE = "has changed since it was shown, so nothing was done"


@pytest.fixture(scope="module")
def site(ledgerflow_database_url):
    with Client(ledgerflow_database_url) as client, serving(client) as url, chromium() as browser:
        yield url, browser


def refunds(kit, *customers):
    return [kit.run(stale.refund, {"customer": customer}) for customer in customers]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def centre(locator):
    expect(locator).to_be_enabled()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def refresh(page):
    page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")


def put_in_background(page):
    """Such a tab stops following the run."""
    page.evaluate("() => Object.defineProperty(document, 'hidden', {value: true})")
    refresh(page)


def stop_clock(page):
    """From here on, every press comes at once after what went before it, however slow the machine is."""
    page.evaluate("() => { const now = performance.now(); performance.now = () => now; }")


@pytest.mark.parametrize("device", ["mouse", "touch", "keyboard"])
def test_pressing_approve_again_decides_nothing(kit, visit, device):
    runs = refunds(kit, "Ben", "Cleo", "Dev")
    page = visit("/inbox", PHONE if device == "touch" else DESKTOP)
    first, last = button(page, "Approve").first, button(page, "Approve").last
    spot, last_spot = centre(first), centre(last)
    first.focus()
    tap = {
        "mouse": lambda: page.mouse.click(*spot),
        "touch": lambda: page.touchscreen.tap(*spot),
        "keyboard": lambda: page.keyboard.press("Enter"),
    }[device]
    tap()
    tap()
    expect(page.locator(".receipt")).to_contain_text("Approved.")
    expect(page.locator(".count")).to_have_text("2")
    assert centre(last) == last_spot
    tap()
    shoot(page, f"inbox-{device}")
    press(page, "Clear finished")
    expect(page.locator(".receipt")).to_have_count(0)
    assert len(page.posts) == 1
    assert [run.wait() for run in runs] == ["completed", "waiting_human", "waiting_human"]


@pytest.mark.parametrize("width", [DESKTOP, pytest.param(PHONE, marks=pytest.mark.slow)])
def test_a_double_click_on_the_run_page_decides_one_item(kit, visit, width):
    run = kit.run(stale.refunds, {"customers": ["Ben", "Cleo", "Dev", "Eve"]})
    page = visit(f"/runs/{run.id}", width)
    cleos = button(page.locator(".review", has_text="Cleo"), "Approve")
    spot, before = centre(button(page, "Approve").first), centre(cleos)
    page.mouse.dblclick(*spot)
    expect(page.locator(".review").last).to_contain_text("Eve")
    assert centre(cleos) == before
    page.mouse.click(*spot)
    shoot(page, f"items-{width}")
    assert (len(page.posts), len(run.approvals())) == (1, 3)


def test_a_refresh_moves_no_card_of_the_inbox(kit, visit):
    ben, cleo = refunds(kit, "Ben", "Cleo")
    kit.run(stale.payment)
    page = visit("/inbox")
    cleos = button(page.locator(".review", has_text="Cleo"), "Approve")
    before = centre(cleos), centre(button(page, "It did not happen"))
    ben.approve()
    urgent = kit.run(stale.urgent, {"customer": "Eve"})
    refresh(page)
    expect(page.locator(".place").last).to_contain_text("Eve")
    expect(page.locator(".receipt")).to_contain_text("no longer waiting for you")
    assert (centre(cleos), centre(button(page, "It did not happen"))) == before
    page.mouse.click(*before[0])
    expect(page.locator(".receipt")).to_have_count(2)
    shoot(page, "inbox-refreshed", "dark")
    assert (cleo.wait(), urgent.wait()) == ("completed", "waiting_human")


@pytest.mark.slow
def test_a_decision_that_comes_too_late_says_so_in_place(kit, visit):
    ben, _ = refunds(kit, "Ben", "Cleo")
    page = visit("/inbox", PHONE)
    put_in_background(page)
    before = centre(button(page, "Approve").last)
    ben.approve(by="dev")
    press(page, "Approve")
    expect(page.locator(".receipt")).to_contain_text("Your decision was not recorded")
    assert centre(button(page, "Approve")) == before


def test_a_button_that_has_just_moved_takes_no_press(kit, visit):
    ben, cleo = refunds(kit, "Ben", "Cleo")
    page = visit("/inbox")
    spot = centre(button(page, "Approve").first)
    page.mouse.click(*spot)
    expect(page.locator(".receipt")).to_be_visible()
    stop_clock(page)
    press(page, "Clear finished")
    box = button(page, "Approve").bounding_box()
    assert box["y"] < spot[1] < box["y"] + box["height"]
    page.mouse.click(*spot)
    button(page, "Approve").press("Enter")
    page.evaluate("() => delete performance.now")
    expect(button(page, "Approve")).to_be_enabled()
    assert (len(page.posts), ben.wait(), cleo.wait()) == (1, "completed", "waiting_human")


def test_a_button_that_a_dialog_brings_or_uncovers_takes_no_press(kit, visit):
    refunds(kit, "Ben")
    kit.run(stale.payment)
    page = visit("/inbox")
    opener, approve = centre(button(page, "It did not happen")), centre(button(page, "Approve"))
    stop_clock(page)
    page.mouse.click(*opener)
    button(page, "Run it again").click(force=True)
    press(page, "Go back")
    page.mouse.click(*approve)
    expect(button(page, "Approve")).to_be_disabled()
    assert page.posts == []


@pytest.mark.slow
def test_pressing_retry_again_does_not_retry_the_next_failure(kit, visit):
    run = kit.run(stale.booking)
    page = visit(f"/runs/{run.id}", PHONE)
    spot = centre(button(page, "Retry"))
    with page.expect_response("**/retry"):
        page.touchscreen.tap(*spot)
    assert run.wait() == "failed"
    refresh(page)
    expect(page.locator(".notice")).to_contain_text("Attempt 2 got no answer")
    expect(button(page, "Retry")).to_be_enabled()
    page.touchscreen.tap(*spot)
    shoot(page, "retried-phone")
    press(page, "Clear finished")
    assert len(page.posts) == 1


def test_an_approval_of_an_agents_refund_pays_once(kit, visit):
    paid = []
    kit.replace(refund, lambda ctx: paid.append(ctx.path) or "paid")
    kit.model(PAY, tool_call("look", key=1), PAY, "done")
    run = kit.run(flow(helper("a", tool(refund, approval=True), look)), {})
    page = visit(f"/runs/{run.id}", roles=["view", "approve"])
    expect(button(page, "Cancel run")).to_have_count(0)
    spot = centre(button(page, "Approve"))
    page.clock.install()
    page.mouse.click(*spot)
    expect(page.locator(".receipt")).to_contain_text("refund-1")
    page.clock.fast_forward(10_000)  # The agent takes longer to ask again than a receipt usually stays.
    assert run.wait() == "waiting_human"
    expect(page.locator(".review")).to_contain_text("May “a” use “refund”?")
    page.mouse.click(*spot)
    press(page, "Clear finished")
    assert (run.wait(), len(paid), len(page.posts)) == ("waiting_human", 1, 1)


def test_an_unknown_charge_in_two_tabs_is_repeated_once(kit, visit):
    stale.charges.clear()
    run = kit.run(stale.payment)
    one, other = visit(f"/runs/{run.id}"), visit("/inbox", PHONE)
    put_in_background(other)
    for page in (one, other):
        press(page, "It did not happen")
        with page.expect_response("**/resolve"):
            press(page, "Run it again")
        assert run.wait() == "waiting_human"
    expect(other.get_by_role("dialog")).to_contain_text(STALE)
    expect(button(other, "Run it again")).to_be_disabled()
    shoot(other, "stale-phone")
    press(other, "Go back")
    expect(other.locator(".notice")).to_contain_text("attempt 2")
    shoot(one, "unknown-again")
    assert stale.charges == [1, 2]


def test_a_signal_dialog_from_round_one_does_not_answer_round_two(kit, visit):
    run = kit.run(stale.rounds)
    page = visit(f"/runs/{run.id}")
    press(page, "Send the signal")
    page.get_by_label("Payload", exact=True).fill("late")
    run.signal("offer", "first")
    kit.drain()
    expect(page.locator(".notice")).to_contain_text("offer@2")
    press(page, "Send")
    expect(page.get_by_role("dialog")).to_contain_text(STALE)
    kit.drain()
    assert run.node("offer@2")["status"] == "waiting"


@pytest.mark.parametrize(
    "presses", [["Retry"], ["Skip", "Skip it"], ["Roll back", "Roll it back"]], ids=lambda presses: presses[0]
)
def test_a_repair_of_an_earlier_failure_is_refused(kit, visit, presses):
    run = kit.run(stale.booking)
    page = visit(f"/runs/{run.id}")
    put_in_background(page)
    run.retry()
    assert run.wait() == "failed"
    events = run.events()
    for name in presses:
        press(page, name)
    expect(page.get_by_text(STALE)).to_be_visible()
    expect(page.locator(".notice")).to_contain_text("Attempt 2 got no answer")
    assert run.events() == events


def test_a_stale_cancel_asks_again(kit, visit):
    run = kit.run(stale.rounds)
    page = visit(f"/runs/{run.id}")
    press(page, "Cancel run")
    run.signal("offer", "first")
    kit.drain()
    press(page, "Cancel the run")
    expect(page.get_by_text(STALE)).to_be_visible()
    assert run.status() == "waiting"
    shoot(page, "stale-cancel")
    press(page, "Cancel it whatever its state")
    expect(page.locator(".page-head .badge")).to_have_text("Cancelled")


def test_a_fork_names_the_actions_that_it_repeats(kit, visit):
    run = kit.run(stale.delivery, {"customer": "Ben"})
    page = visit(f"/runs/{run.id}?node=draft")
    press(page, "Fork from here")
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(["book"])
    run.signal("go", "now")
    assert run.wait() == "completed"
    press(page, "Start the fork")
    expect(page.get_by_role("dialog")).to_contain_text("would now also repeat 'notify'")
    assert len(kit.client.runs().runs) == 1
    press(page, "Go back")
    press(page, "Fork from here")
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(["book", "notify"])
    shoot(page, "fork")
    button(page, "Start the fork").dblclick()
    expect(page.get_by_role("link", name="Forked from")).to_be_visible()
    assert len(kit.client.runs().runs) == 2


@pytest.mark.slow
def test_an_idempotent_action_with_an_unclear_outcome_gets_the_controls_that_apply(kit, visit):
    failed, guarded = kit.run(stale.unguarded), kit.run(stale.guarded)
    assert (failed.wait(), guarded.wait()) == ("failed", "waiting_human")
    page = visit(f"/runs/{failed.id}")
    expect(page.locator(".notice .button:not(.quiet)")).to_have_text(["Retry", "It happened", "It did not happen"])
    shoot(page, "unsettled")
    page = visit("/inbox", PHONE)
    expect(page.locator(".notice button")).to_have_text(["Retry", "It happened", "It did not happen"] * 2)
    shoot(page, "unsettled-phone")
    press(page, "It did not happen")
    expect(page.get_by_role("dialog")).to_contain_text("a fallback may run")
    with page.expect_response("**/resolve"):
        press(page, "Record it")
    assert guarded.wait() == "completed"


@pytest.mark.slow
def test_a_node_that_is_set_aside_is_shown(kit, visit):
    run = kit.run(stale.nap)
    with refusing(kit.ledger.db, run):
        kit.advance(61)
    page = visit("/inbox")
    page.locator(".notice", has_text="'pause' is set aside").get_by_role("link").click()
    expect(page.locator("h1")).to_have_text("nap")
    expect(page.locator(".notice")).to_contain_text("'pause' is set aside")
    shoot(page, "set-aside")
