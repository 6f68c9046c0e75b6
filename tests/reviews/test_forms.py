"""The start form: its controls, its messages, its key and its draft."""

from datetime import datetime

import pytest

from tests.apps.reviewing import invoices
from tests.reviews.pages import compose, expire_session, fits_the_screen, lose_reply, misfit, on_each_screen, press, say
from tests.support.browser import expect, needs_chromium, shoot
from tests.workbench.accessibility import serious_findings

pytestmark = [pytest.mark.slow, needs_chromium]


@pytest.fixture
def page(kit, visit):
    kit.register(invoices)
    return visit("/workflows/invoices/start")


def fill(page, **texts):
    for label, text in texts.items():
        page.get_by_label(label, exact=True).fill(text)


def start(page):
    press(page, "Start the run", "start")


def started(page, kit):
    page.wait_for_url("**/runs/*")
    return kit.client.run(page.url.rpartition("/")[2])


def type_key(page, key):
    page.locator("form summary").click()
    page.get_by_label(say(page, "Key", "start"), exact=True).fill(key)


@on_each_screen
def test_each_field_says_what_is_wrong_and_sends_what_was_meant(kit, page, locale):
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", {"timezoneId": "Europe/Berlin"})
    expect(page.locator(".page .notice")).to_contain_text(say(page, "No worker serves this workflow now", "start"))
    fill(page, Supplier="  ", Amount="0", Copies="1.5", Received="2031-03-30T02:30")
    page.get_by_label("Due").press("1")
    start(page)
    for label, phrase, values in [
        ("Supplier", "Fill this in.", {}),
        ("Amount", "Enter more than {limit}.", {"limit": 0}),
        ("Copies", "Enter a whole number, such as {example}.", {"example": 1200}),
        ("Due", "Enter a whole date.", {}),
        ("Received", "The clocks skip this time in your time zone. Choose another.", {}),
    ]:
        expect(misfit(page, label)).to_have_text(say(page, phrase, "forms", **values))
    expect(page.get_by_label("Supplier")).to_be_focused()
    shoot(page, f"start-{locale}")
    assert (page.posts, serious_findings(page), fits_the_screen(page)) == ([], [], True)

    page.get_by_label("Supplier").clear()
    compose(page, "huawei", "华为")
    fill(
        page,
        Amount="１，２３４。５０",
        Copies="1,200",
        Due="2031-04-01",
        Received="2031-03-30T09:15",
        Opens="08:30",
        Terms="1.5",
    )
    start(page)
    given = started(page, kit).input()
    assert datetime.fromisoformat(given.pop("received")) == datetime.fromisoformat("2031-03-30T07:15Z")
    assert given == {
        "supplier": "华为",
        "amount": "1234.50",
        "copies": 1200,
        "due": "2031-04-01",
        "opens": "08:30:00",
        "terms": "PT5400S",
        "tags": [],
    }


@on_each_screen
def test_the_form_outlasts_back_and_an_expired_session_and_stores_no_secret(kit, page):
    fill(page, Supplier="Acme", Amount="12,3", Password="sesame")
    press(page, "Add an item", "forms")
    page.keyboard.type("urgent")
    type_key(page, "发票-7")
    page.locator("nav a[href='/inbox']").click()
    page.wait_for_url("**/inbox")
    page.go_back()
    expire_session(page, kit)
    expect(page.get_by_label("Password")).to_have_value("sesame")
    assert "sesame" not in page.evaluate("() => JSON.stringify(sessionStorage)")
    page.reload()
    expect(page.get_by_label("Amount")).to_have_value("12,3")
    fill(page, Amount="12.3")
    start(page)
    run = started(page, kit)
    assert (run.state()["key"], run.input()["tags"], run.input()["supplier"]) == ("发票-7", ["urgent"], "Acme")
    page.go_back()
    expect(page.get_by_label("Supplier")).to_have_value("")


@pytest.mark.slow
def test_signing_out_discards_drafts_and_json_with_a_secret_is_never_stored(page):
    fill(page, Supplier="Acme", Password="sesame")
    assert "Acme" in page.evaluate("() => JSON.stringify(sessionStorage)")
    press(page, "Edit as JSON", "forms")
    assert "sesame" not in page.evaluate("() => JSON.stringify(sessionStorage)")
    press(page, "Sign out", "shell")
    page.locator(".sign-in").wait_for()
    assert "draft:" not in page.evaluate("() => JSON.stringify(sessionStorage)")


@on_each_screen
def test_a_used_key_is_refused_at_its_field_and_a_lost_reply_starts_one_run(kit, page, locale):
    first = kit.start(invoices, {"supplier": "Acme", "amount": "5", "copies": 1, "tags": []}, key="订单-1")
    fill(page, Supplier="Acme", Amount="5")
    type_key(page, "订单-1")
    start(page)
    expect(misfit(page, say(page, "Key", "start")).get_by_role("link")).to_have_attribute("href", f"/runs/{first.id}")
    shoot(page, f"used-key-{locale}")
    page.get_by_label(say(page, "Key", "start"), exact=True).clear()
    lose_reply(page, "**/api/runs", arrives=False)
    start(page)
    unsure = "No reply came, so the run may not have started. Press again: it will not start twice."
    expect(page.locator("form .problem")).to_have_text(say(page, unsure, "start"))
    lose_reply(page, "**/api/runs", arrives=True)
    start(page)
    assert {run["id"] for run in [started(page, kit).state(), first.state()]} == {
        run["id"] for run in kit.client.runs().runs
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "text", "message"),
    [
        ("Amount", "1.2345", "Use at most 3 decimal places."),
        ("Amount", "1,000,000,000", "Use at most 9 digits."),
        ("Due", "2029-12-31", "It cannot be before Jan 1, 2030."),
    ],
)
def test_a_bound_is_explained_at_its_field(page, label, text, message):
    fill(page, **{label: text})
    start(page)
    expect(misfit(page, label)).to_have_text(message)


@pytest.mark.slow
def test_a_starter_with_two_tenants_chooses_one_and_sees_how_a_number_was_read(kit, page):
    page.context.clear_cookies()
    page.reload()
    page.get_by_label("Access token").fill(kit.client.tokens.create("sam", roles=["start"], tenants=["eu", "us"]))
    page.keyboard.press("Enter")
    fill(page, Supplier="Acme", Amount="1,234")
    expect(page.get_by_text("Read as 1234")).to_be_visible()
    page.get_by_label("Tenant").select_option("us")
    start(page)
    assert [started(page, kit).id] == [run["id"] for run in kit.client.runs(tenant="us").runs]


READINGS = {
    "en-US": {
        "1,234.50": "1234.50",
        "-.5": "-0.5",
        "1,5": None,
        "1.234,50": None,
        "0,123": None,
        "1 2": None,
        "-": None,
    },
    "de-DE": {"1.234,50": "1234.50", "1,5": "1.5", "12.5": None, "1,234.50": None},
    "fr-FR": {"1 234,50": "1234.50", "1.234": None},
    "en-IN": {"12,34,567.5": "1234567.5"},
    "de-CH": {"1'234.50": "1234.50"},
}
# Each seeded number must come back exactly from the text that a field or a page shows for it.
ROUND_TRIP = """async (typed) => {
    const { readNumber, editableNumber, shownNumber } = await import("/static/js/forms/numbers.js");
    let seed = 15;
    const next = (below) => (seed = (seed * 48271) % 2147483647) % below;
    const digits = (count) => Array.from({ length: count }, () => next(10)).join("");
    const maybe = (text) => (next(2) ? text : "");
    const number = () => `${maybe("-")}${1 + next(9)}${digits(next(30))}${maybe(`.${digits(1 + next(12))}`)}`;
    const isLost = (one) => [editableNumber, shownNumber].some((show) => readNumber(show(one)) !== one);
    const lost = Array.from({ length: 300 }, number).filter(isLost);
    return [typed.map(readNumber), lost];
}"""


@pytest.mark.parametrize("locale", [pytest.param(one, marks=[pytest.mark.slow] * (one != "de-DE")) for one in READINGS])
def test_a_number_is_read_in_the_reader_s_own_form_or_not_at_all(page, locale):
    assert page.evaluate(ROUND_TRIP, list(READINGS[locale])) == [list(READINGS[locale].values()), []]


@on_each_screen
def test_only_a_field_that_may_be_left_blank_is_called_optional(page):
    marks = {
        label: page.locator(".field", has=page.get_by_label(label, exact=True)).last.locator(".optional")
        for label in ("Due", "Terms", "Copies")
    }
    assert {label: mark.count() for label, mark in marks.items()} == {"Due": 1, "Terms": 1, "Copies": 0}
