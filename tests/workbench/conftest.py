import contextlib

import pytest

from ledgerflow.web import signin

PHONE, DESKTOP = 390, 1280


@pytest.fixture
def visit(kit, site):
    """Opens a page of the module's `site`. Its `posts` are the addresses of the changes that it has sent."""
    url, browser = site
    errors = []
    with contextlib.ExitStack() as exits:

        def visit(path, width=DESKTOP, roles=("admin",)):
            screen = {"viewport": {"width": width, "height": 800}, "has_touch": width == PHONE}
            page = exits.enter_context(browser.new_context(**screen)).new_page()
            page.set_default_timeout(15_000)
            page.posts = []
            page.on("request", lambda request: request.method == "POST" and page.posts.append(request.url))
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.goto(signin.link(kit.client, url, "ana", path, roles=roles))
            page.locator("h1").wait_for()
            return page

        yield visit
    assert errors == []
