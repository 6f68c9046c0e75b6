"""The workbench in real Chromium."""

import threading

import pytest

from ledgerflow.demo import sample
from ledgerflow.testing.endpoint import ScriptedEndpoint
from ledgerflow.testing.script import reply
from ledgerflow.web import signin
from tests.support.browser import chromium, expect, needs_chromium, press, shoot
from tests.support.cluster import cluster
from tests.support.serving import serving

pytestmark = needs_chromium

MARKUP = "<img src=x onerror=alert(1)><i>会议</i>"
model_may_answer = threading.Event()


def answer(request):
    model_may_answer.wait(30)
    if MARKUP not in request.prompt:
        return reply(sample.reply(request.prompt))
    if request.prompt.startswith("List"):
        return {"attendees": [MARKUP], "decisions": [MARKUP], "todos": [MARKUP]}
    return [{"title": MARKUP, "owner": MARKUP, "due": None, "priority": "low"}]


@pytest.fixture(scope="module")
def site():
    model_may_answer.set()
    with ScriptedEndpoint(*[answer] * 50) as model:
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "scripted-key", "LEDGERFLOW_MODEL": "scripted"}
        with (
            cluster("tests.apps.workbench", "worker", "orchestrator", env=env, lease=15) as engine,
            serving(engine.client) as url,
            chromium() as browser,
        ):
            yield engine.client, url, browser


@pytest.fixture
def client(site):
    return site[0]


@pytest.fixture
def visit(site):
    """Opens a page as a signed-in person. Any console, script or content-policy error fails the test."""
    client, url, browser = site
    errors, contexts = [], []

    def visit(path, name="ana", roles=("admin",), width=1280):
        contexts.append(browser.new_context(viewport={"width": width, "height": 660}, reduced_motion="reduce"))
        page = contexts[-1].new_page()
        page.set_default_timeout(15_000)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(signin.link(client, url, name, path, roles=roles))
        return page

    yield visit
    for context in contexts:
        context.close()
    assert errors == []


def in_review(client, notes=sample.NOTES, **options):
    run = client.start("meeting", {"notes": notes}, **options)
    assert run.wait(30) == "waiting_human"
    return run


def test_start_watch_edit_and_approve(visit, client):
    page = visit("/workflows/meeting/start")
    page.get_by_label("Notes").fill(sample.NOTES)
    model_may_answer.clear()
    try:
        press(page, "Start the run")
        expect(page.locator(".node[data-path=minutes]")).to_contain_text("Running")
    finally:
        model_may_answer.set()
    expect(page.locator(".review table")).to_contain_text("Fix the card payment timeouts")
    shoot(page, "review")
    press(page, "Edit")
    page.get_by_label("Owner").first.fill("陈静")
    shoot(page, "edit", "dark")
    press(page, "Approve with edits")
    expect(page.locator(".result")).to_contain_text(".csv")
    decision = client.run(page.url.rpartition("/")[2]).node("review")["output"]
    assert (decision["by"], decision["value"]) == ("ana", [{**sample.TASKS[0], "owner": "陈静"}, *sample.TASKS[1:]])
    page.get_by_role("tab", name="Timeline").click()
    expect(page.get_by_text("Slowest", exact=True)).to_have_count(1)
    shoot(page, "timeline")


def test_reject_from_the_inbox_on_a_phone(visit, client):
    run = in_review(client)
    page = visit("/inbox", width=390)
    card = page.locator(".review", has_text=run.id[-8:])
    expect(card).to_contain_text("Due in 2 days")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
    shoot(page, "phone")
    card.get_by_label("Comment").fill("Give every task an owner.")
    press(card, "Reject")
    expect(card).to_contain_text("round 2")
    assert run.node("review")["output"]["comment"] == "Give every task an owner."


def test_retry_a_failed_node(visit, client):
    run = client.start("orders", {"customer": MARKUP, "speed": "express", "lines": [1, 2, 3]})
    assert run.wait(30) == "failed"
    page = visit(f"/runs/{run.id}")
    expect(page.locator(".notice")).to_contain_text(f"Billing did not answer for {MARKUP}.")
    expect(page.locator(".node", has_text="post")).to_contain_text("Skipped")
    shoot(page, "failed")
    press(page, "All items")
    press(page, "Item 2: Done")
    expect(page.locator(".inspector section", has_text="Output")).to_contain_text("30")
    press(page, "Retry")
    expect(page.locator(".result")).to_contain_text("60")
    page.locator("h1 a").click()
    expect(page.get_by_role("row").filter(has_text="standard")).to_contain_text("Never taken")
    shoot(page, "workflow", "dark")


def test_the_slower_of_two_reviewers_is_told_and_keeps_their_text(visit, client):
    run = in_review(client)
    ana, ben = (visit(f"/runs/{run.id}", name, ["view", "approve"]) for name in ("ana", "ben"))
    ben.get_by_label("Comment").fill("Half a thou")
    expect(ben.get_by_role("button", name="Cancel run")).to_have_count(0)
    press(ana, "Approve")
    expect(ben.locator(".review")).to_contain_text("no longer waiting for you")
    expect(ben.locator(".result")).to_be_visible()
    expect(ben.get_by_label("Comment")).to_have_value("Half a thou")
    expect(ben.get_by_label("Comment")).to_be_focused()
    assert run.node("review")["output"]["by"] == "ana"


def test_markup_stays_text(visit, client):
    run = in_review(client, MARKUP, key=MARKUP)
    run.approvals()[0].reject(comment=MARKUP, by=MARKUP)
    page = visit(f"/runs/{run.id}?node=minutes", MARKUP)

    def shows_text(selector):
        expect(page.locator(selector).first).to_contain_text(MARKUP)
        expect(page.locator("img[src=x], i")).to_have_count(0)

    for selector in (".who", ".page-head", ".review table", ".message.reply"):
        shows_text(selector)
    shoot(page, "node")
    for tab in ("Input", "History"):
        page.get_by_role("tab", name=tab).click()
        shows_text("[role=tabpanel]")
    page.get_by_role("link", name="Runs", exact=True).click()
    shows_text(".runs")
    shoot(page, "runs")


def test_nested_form_answer_signal_settle_and_roll_back(visit, client):
    page = visit("/workflows/trip/start")
    page.get_by_label("Name").fill("李雷")
    page.get_by_label("Account").fill(str(2**63 - 1))
    page.get_by_label("Pin").fill("sesame")
    press(page, "Add an item")
    page.keyboard.type("Xi'an")
    press(page, "Edit as JSON")
    press(page, "Edit as a form")
    shoot(page, "start")
    press(page, "Start the run")
    page.get_by_label("Your answer").fill("900")
    run = client.run(page.url.rpartition("/")[2])
    traveller = {"name": "李雷", "account": 2**63 - 1}
    assert run.input() | {"companion": None} == {
        "traveller": traveller,
        "companion": None,
        "stops": ["Xi'an"],
        "pin": "[secret]",
        "insured": True,
    }
    shoot(page, "shapes")
    press(page, "Send the answer")
    for control, field, text, confirm in [
        ("Send the signal", "Payload", "granted", "Send"),
        ("It happened", "Result", "B7", "Record it and go on"),
    ]:
        press(page, control)
        page.get_by_role("dialog").get_by_label(field, exact=True).fill(text)
        shoot(page, "dialog")
        press(page, confirm)
    expect(page.locator(".result")).to_contain_text("B7")
    assert [run.node(path)["output"] for path in ("budget", "visa")] == [900, "granted"]
    press(page, "Roll back")
    press(page, "Roll it back")
    expect(page.locator(".notice")).to_contain_text("Rolled back")


def test_take_over_fork_and_cancel(visit, client):
    order = client.start("orders", {"customer": "Ben", "speed": "standard", "lines": []})
    page = visit(f"/runs/{order.id}")
    press(page, "Take over by hand")
    page.get_by_role("dialog").get_by_label("Output").fill("42")
    press(page, "Use this result")
    expect(page.locator(".result")).to_contain_text("42")

    run = in_review(client)
    page = visit(f"/runs/{run.id}?node=tasks")
    press(page, "Fork from here")
    press(page, "Start the fork")
    expect(page.locator(".node[data-path=minutes]")).to_contain_text("reused")
    press(page, "Cancel run")
    press(page, "Cancel the run")
    expect(page.locator(".page-head .badge")).to_have_text("Cancelled")
    assert run.status() == "waiting_human"
