import contextlib
import functools

import pytest

from ledgerflow.web import signin
from tests.workbench import words

PHONE, DESKTOP = 390, 1280
ENGLISH, CHINESE = "en-US", "zh-CN"

at_both_sizes = pytest.mark.parametrize("width", [DESKTOP, PHONE], ids=["desktop", "phone"])
in_both_languages = pytest.mark.parametrize("locale", [ENGLISH, CHINESE])
# Each size and each language for the price of two visits.
on_both_screens = pytest.mark.parametrize(
    ("width", "locale"), [(DESKTOP, ENGLISH), (PHONE, CHINESE)], ids=["desktop-en", "phone-zh"]
)


@pytest.fixture
def width():
    return DESKTOP


@pytest.fixture
def locale():
    return ENGLISH


@pytest.fixture
def visit(kit, site, width, locale):
    """Opens a page of the module's `site`, at the test's size and in its language.

    The page's `posts` are the addresses of the changes that it has sent, and `t` translates a phrase as it does.
    """
    url, browser = site
    errors = []
    with contextlib.ExitStack() as exits:

        def visit(path, width=width, roles=("admin",), locale=locale, name="ana", groups=()):
            screen = {"viewport": {"width": width, "height": 800}, "has_touch": width == PHONE, "locale": locale}
            page = exits.enter_context(browser.new_context(**screen)).new_page()
            page.set_default_timeout(15_000)
            page.posts = []
            page.t = functools.partial(words.translate, locale)
            page.on("request", lambda request: request.method == "POST" and page.posts.append(request.url))
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.goto(signin.link(kit.client, url, name, path, roles=roles, groups=groups))
            page.locator("h1").wait_for()
            return page

        yield visit
    assert errors == []
