"""What the browser tests of the reviewer's pages share."""

import pytest

from tests.workbench.conftest import CHINESE, DESKTOP, ENGLISH, PHONE

# Both sizes and both languages. The default suite has the clerk's phone.
on_each_screen = pytest.mark.parametrize(
    ("width", "locale"),
    [
        pytest.param(PHONE, CHINESE, id="phone-zh"),
        pytest.param(DESKTOP, ENGLISH, id="desktop-en", marks=pytest.mark.slow),
    ],
)


def say(page, phrase, area="review", **values):
    return page.t(phrase, area=area, **values)


def press(page, phrase, area="review"):
    """A button that decides is held for a moment after it moves. That has its own tests, so it is skipped here."""
    button = page.get_by_role("button", name=say(page, phrase, area), exact=True).first
    button.scroll_into_view_if_needed()
    button.evaluate(
        """async () => {
            await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
            const now = performance.now.bind(performance);
            performance.now = () => now() + 1000;
            dispatchEvent(new Event("resize"));
        }"""
    )
    button.click()


def misfit(page, label):
    """The message at a field."""
    return page.locator(".field", has=page.get_by_label(label, exact=True)).last.locator(".misfit")


def expire_session(page, kit):
    """Then sign the same person in again, on the page that asks for it."""
    page.context.clear_cookies()
    page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")
    page.get_by_label(say(page, "Access token", "access")).fill(kit.client.tokens.create("ana", roles=["admin"]))
    page.keyboard.press("Enter")


def lose_reply(page, address, *, arrives):
    def lose(route):
        if arrives:
            route.fetch()
        route.abort("connectionreset")

    page.route(address, lose, times=1)


def compose(page, spelling, text, between=lambda: None):
    """Type as an input method does: letters that stand in for a while, and then the characters that were chosen."""
    browser = page.context.new_cdp_session(page)
    for length in (len(spelling) // 2, len(spelling)):
        typed = {"text": spelling[:length], "selectionStart": length, "selectionEnd": length}
        browser.send("Input.imeSetComposition", typed)
        between()
    browser.send("Input.insertText", {"text": text})


def fits_the_screen(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
