"""A clerk who has only the role `approve` decides a request in the browser."""

import re

import pytest

from ledgerflow import Workflow, approval, back_to
from tests.apps import tenants, values
from tests.apps.reviewing import case, lookup, refunds
from tests.reviews.pages import compose, expire_session, fits_the_screen, lose_reply, misfit, on_each_screen, press, say
from tests.support.browser import expect, needs_chromium, shoot
from tests.workbench.accessibility import serious_findings
from tests.workbench.test_workbench_decisions import put_in_background, refresh

pytestmark = [needs_chromium, on_each_screen]
CLERK = ["approve"]
LESS = {"amount": "1332.00", "method": "card", "reason": "The desk arrived with a cracked top."}


def address(run):
    return f"/approvals/{run.approvals()[0].id}"


def comment(page):
    return page.get_by_label(say(page, "Comment"), exact=True)


def test_an_old_link_leads_to_a_card_with_the_evidence_and_all_that_has_happened(kit, visit, locale):
    run = kit.run(refunds(required=2), case("<b>Lena</b> 李"))
    link = address(run)
    run.reject(by="Ben", comment="The lamp is fine, so refund only the desk.")
    run.approve(by="Cleo", comment="Less the 10% discount.", value=LESS)
    page = visit(link, roles=CLERK)
    expect(page.locator(".evidence")).to_contain_text("<b>Lena</b> 李")
    expect(page.locator(".evidence")).to_contain_text("[secret]")
    expect(page.locator(".proposal")).to_contain_text("1,332.00")
    sent_back, edited, voted = page.locator(".remark").all()
    expect(sent_back).to_contain_text(say(page, "{name} sent it back", name="Ben"))
    expect(sent_back).to_contain_text("refund only the desk")
    expect(sent_back.locator("del")).to_contain_text(["1,539.90", "order"])
    expect(sent_back.locator("ins")).to_contain_text(["1,480.00", "desk"])
    expect(edited.locator("ins")).to_contain_text(["1,332.00"])
    expect(voted).to_contain_text("Less the 10% discount.")
    expect(page.locator(".last-round")).to_be_visible()
    sources, proposal = (page.locator(part).bounding_box() for part in (".evidence", ".proposal"))
    assert (sources["y"] == proposal["y"]) == (page.viewport_size["width"] > 720)
    shoot(page, f"request-{locale}")
    assert (serious_findings(page), fits_the_screen(page)) == ([], True)

    press(page, "Approve")
    expect(page.locator(".ending")).to_contain_text(say(page, "This request has been approved."))
    shoot(page, f"request-ended-{locale}")
    assert run.result().startswith("1332.00")


def test_a_file_among_the_evidence_can_be_opened(kit, visit):
    check = approval("check", of="private", show=["invoice"])
    run = kit.run(Workflow("bill", input=tenants.Order, steps=[tenants.invoice, check]), {"shown": "发票"})
    page = visit(address(run), roles=CLERK)
    with page.expect_download() as saved:
        page.locator(".evidence").get_by_role("link", name="发票.txt").click()
    assert saved.value.path().read_text() == "发票"


def test_what_was_typed_outlasts_back_a_reload_a_refusal_and_an_expired_session(kit, visit, locale):
    run = kit.run(refunds(), case())
    page = visit("/inbox")
    press(page, "Edit")
    page.get_by_label("Amount").fill("12,34")
    comment(page).fill("电话确认过")

    def is_kept():
        expect(page.get_by_label("Amount")).to_have_value("12,34")
        expect(comment(page)).to_have_value("电话确认过")

    page.locator(".facts a").click()
    page.wait_for_url(f"**/runs/{run.id}")
    page.go_back()
    page.reload()
    is_kept()
    press(page, "Approve with edits")
    expect(misfit(page, "Amount")).to_have_text(
        say(page, "Enter a number, such as {example}.", "forms", example="1,234.50")
    )
    shoot(page, f"edit-{locale}")
    expire_session(page, kit)
    is_kept()

    page.get_by_label("Amount").fill("1,234.50")
    press(page, "Approve with edits")
    expect(page.locator(".receipt")).to_be_visible()
    assert run.result() == "1234.50: The order arrived with a cracked top. (电话确认过)"
    assert page.evaluate("() => Object.keys(sessionStorage).filter((key) => key.startsWith('draft:'))") == []


def test_an_input_method_loses_nothing_while_the_page_refreshes(kit, visit):
    run = kit.run(refunds(required=4), case())
    page, colleagues = visit("/inbox", roles=CLERK), iter(["Ben", "Cleo"])

    def someone_votes():
        run.approve(by=(name := next(colleagues)))
        kit.run(refunds("urgent", timeout=60), case())
        refresh(page)
        expect(page.locator(".remarks").first).to_contain_text(name)

    comment(page).focus()
    compose(page, "tongyi", "同意", someone_votes)
    compose(page, "tuikuan", "退款")
    expect(comment(page).first).to_have_value("同意退款")
    expect(comment(page).first).to_be_focused()
    page.reload()
    expect(comment(page).last).to_have_value("同意退款")


def test_a_request_that_one_has_voted_on_moves_aside(kit, visit, locale):
    two, _ = kit.run(refunds("two", required=2, timeout=600), case("Voted")), kit.run(refunds(), case("Open"))
    page = visit("/inbox", roles=CLERK)
    press(page, "Approve")
    expect(page.locator(".receipt")).to_contain_text(say(page, "Your approval was recorded."))
    expect(page.locator(".count")).to_have_text("1")
    page.reload()
    expect(page.locator(".review:visible")).to_contain_text(["Open"])
    shoot(page, f"voted-{locale}")
    page.locator(".voted > summary").click()
    expect(page.locator(".review:visible")).to_contain_text(["Open", "Voted"])
    two.approve(by="Ben")
    refresh(page)
    expect(page.locator(".voted")).to_be_hidden()


def test_the_page_finds_out_what_became_of_a_decision_with_no_reply(kit, visit):
    run = kit.run(refunds(), case())
    page = visit(address(run), roles=CLERK)
    press(page, "Reject")
    expect(misfit(page, say(page, "Comment"))).not_to_be_empty()
    comment(page).fill("Too much")
    lose_reply(page, "**/reject", arrives=False)
    press(page, "Reject")
    expect(page.locator(".review .problem")).to_have_text(
        say(page, "Your decision did not arrive, so nothing was recorded.")
    )
    lose_reply(page, "**/reject", arrives=True)
    page.route("**/outcome", lambda route: route.abort())
    press(page, "Reject")
    expect(page.locator(".decide")).to_have_text(
        say(page, "No reply came. Finding out whether your decision was recorded…")
    )
    page.unroute("**/outcome")
    expect(page.locator(".receipt")).to_contain_text(say(page, "Rejected."))
    assert [event["data"]["comment"] for event in run.events() if event["type"] == "approval.rejected"] == ["Too much"]


@pytest.mark.slow
def test_a_decision_that_was_only_slow_is_not_called_too_late(kit, visit):
    run = kit.run(refunds(), case())
    page = visit("/inbox", roles=CLERK)
    lose_reply(page, "**/approve", arrives=False)
    press(page, "Approve")
    expect(page.locator(".review .problem")).not_to_be_empty()
    put_in_background(page)
    run.approve(by="ana")
    press(page, "Approve")
    expect(page.locator(".receipt")).to_contain_text(say(page, "Approved."))


@pytest.mark.slow
def test_a_validator_s_refusal_reaches_someone_who_cannot_read_the_run(kit, visit):
    run = kit.run(values.payment, {"amount": 5})
    page = visit(address(run), roles=CLERK)
    press(page, "Edit")
    page.get_by_label("Amount").fill("13")
    with page.expect_response("**/approve"):
        press(page, "Approve with edits")
    kit.drain()
    expect(page.locator(".review .problem")).to_contain_text("unlucky")
    expect(page.locator(".review .problem")).not_to_contain_text(re.compile("does not fit|Value error"))
    expect(page.get_by_label("Amount")).to_have_value("13")


def test_the_link_of_an_edited_request_says_how_it_ended(kit, visit):
    run = kit.run(refunds(required=2, on_reject=back_to("proposal", max_rounds=1)), case())
    link = address(run)
    run.approve(by="Cleo", value=LESS)
    run.reject(by="Ben", comment="Still too much.")
    page = visit(link, roles=CLERK)
    expect(page.locator(".ending")).to_contain_text(say(page, "This request has been turned down."))
    expect(page.locator(".ending .remark")).to_contain_text(["Cleo", "Cleo", "Still too much."])


def test_a_question_can_be_declined(kit, visit, locale):
    run = kit.run(lookup, case())
    page = visit(address(run), roles=CLERK)
    press(page, "Send the answer")
    expect(misfit(page, say(page, "Your answer"))).to_have_text(say(page, "Fill this in.", "forms"))
    page.get_by_label(say(page, "If you decline, say why")).fill("Not mine")
    shoot(page, f"question-{locale}")
    press(page, "Decline")
    expect(page.locator(".ending")).to_contain_text(say(page, "{name} declined it", name="ana"))
    assert (run.reason, run.state()["error"]["comment"]) == ("rejected", "Not mine")
