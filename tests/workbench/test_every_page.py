"""Every page, with its tabs, nodes and dialogs: axe-core finds nothing serious, and no English is left in Chinese."""

import re

import pytest

from ledgerflow import Client
from tests.apps import chinese
from tests.support.browser import chromium, expect, needs_chromium, shoot
from tests.support.serving import serving
from tests.workbench.accessibility import serious_findings
from tests.workbench.conftest import CHINESE, PHONE, on_both_screens
from tests.workbench.words import SCRIPTS

pytestmark = [pytest.mark.slow, needs_chromium]
# Names that are the same in every language: products and formats, roles, and what a workflow's code refers to.
NAMES = re.compile(
    r"ledgerflow|JSON Lines|JSONL?|CSV|XLSX|Excel|ID|UTC|^row-?|\.(csv|xlsx|jsonl)"
    r"|admin|approve|operate|start|view|scripted"
    r"|tests\.apps\.chinese|ctx\.artifacts|\.compensate|Approved|Ok|Err|int|^(Value|Node|Code|Path|Message)$"
    r"|^Give your final answer as JSON.*",  # This is in a prompt.
    re.DOTALL,
)
# Code is left out, as are ids, which have digits or are long and hexadecimal.
WORDS_SHOWN = r"""() => {
  const shown = [...document.body.querySelectorAll("*")]
    .filter((one) => (one.closest("select") ?? one).checkVisibility() && !one.closest("code, pre"));
  const texts = shown.flatMap((one) => [
    ...[...one.childNodes].filter((child) => child.nodeType === Node.TEXT_NODE).map((child) => child.data),
    ...["aria-label", "title", "placeholder", "alt", "data-label"].map((name) => one.getAttribute(name) ?? ""),
  ]);
  return [document.title, ...texts].map((text) => text.replace(/[0-9a-f-]{8,}/g, ""));
}"""
WATCH_REQUESTS = """
  const send = fetch;
  const whole = async (reply) => (await reply.clone().blob(), reply);
  window.unanswered = 0;
  window.fetch = (...args) => (unanswered++, send(...args).then(whole).finally(() => unanswered--));
"""


@pytest.fixture(scope="module")
def site(ledgerflow_database_url):
    with Client(ledgerflow_database_url) as client, serving(client) as url, chromium() as browser:
        yield url, browser


@pytest.fixture
def pages(kit):
    """Each page's address, by a name for its picture."""
    kit.model(*[{"理由": reason, "退款": "1200.00"} for reason in ("商品破损。", "商品破损，已附照片。", "逾期。")])
    runs = {
        name: kit.run(workflow, {}, by="李四")
        for name, workflow in [
            ("review", chinese.退款),
            ("shapes", chinese.订单),
            ("unknown", chinese.付款),
            ("failed", chinese.采购),
        ]
    }
    runs["review"].reject(by="李四", comment="请补充证据。")
    kit.drain()
    runs["review"].approve(by="李四")
    batch = kit.client.start_batch("采购", "客户\n张三\n赵六\n".encode(), name="一月.csv", by="李四")
    kit.drain()
    return {
        "runs": "/runs",
        "inbox": "/inbox",
        "request": f"/approvals/{runs['review'].approvals()[0].id}",
        "spend": "/spend",
        "workflows": "/workflows",
        "workflow": "/workflows/订单",
        "start": "/workflows/订单/start",
        "new-batch": "/workflows/订单/batch",
        "batch": f"/batches/{batch.id}",
        **{f"run-{name}": f"/runs/{run.id}" for name, run in runs.items()},
        "missing": "/nowhere",
    }


def settle(page):
    page.wait_for_function("() => unanswered === 0 && document.querySelector('main > *')")
    page.evaluate("() => new Promise(requestAnimationFrame)")


def states(page, *, every_node, tabs):
    """Puts the page into each state that one press leads to, and names it."""
    yield "page"
    buttons = page.locator("main .page-head button:visible")
    for number in reversed(range(buttons.count())):  # Last first, since a button may go once it is pressed.
        buttons.nth(number).dispatch_event("click")
        settle(page)
        if page.locator("dialog[open]").count():
            yield f"dialog-{number}"
            page.keyboard.press("Escape")
    for number, node in enumerate(page.locator("main .node[data-path]:visible").all()[: None if every_node else 1]):
        node.dispatch_event("click")
        settle(page)
        page.evaluate("() => document.querySelectorAll('details').forEach((one) => (one.open = true))")
        yield f"node-{number}"
    for number, tab in enumerate(page.get_by_role("tab").all()[1:] if tabs else []):
        tab.click()
        settle(page)
        yield f"tab-{number}"


def english_on(page):
    return {text for text in page.evaluate(WORDS_SHOWN) if re.search("[A-Za-z]{2}", NAMES.sub("", text))}


def test_no_page_is_left_out(pages):
    patterns = re.findall(r"\[/(\^.*\$)/, \w+\]", (SCRIPTS / "main.js").read_text())
    assert patterns and [one for one in patterns if not any(re.match(one, path) for path in pages.values())] == []


@on_both_screens
def test_every_page_is_accessible_fits_the_screen_and_is_in_one_language(site, pages, visit, width, locale):
    page, problems = visit("/runs", name="王五"), {}
    page.add_init_script(WATCH_REQUESTS)
    scheme = "dark" if width == PHONE else "light"
    page.emulate_media(color_scheme=scheme, reduced_motion="reduce")

    def examine(name, *, with_axe=True):
        found = serious_findings(page) if with_axe else []
        if page.evaluate("() => document.documentElement.scrollWidth > innerWidth"):
            found.append(f"{name} is wider than the screen")
        for problem in [*found, *(english_on(page) if locale == CHINESE else ())]:
            problems.setdefault(problem, name)
        page.evaluate("() => scrollTo(0, 0)")
        shoot(page, f"{name}-{locale}-{width}", scheme)

    for name, path in pages.items():
        page.goto(site[0] + path)
        settle(page)
        for state in states(page, every_node=locale == CHINESE, tabs=name == "run-shapes"):
            # One node's panel is built like the next, and axe takes most of the time.
            examine(f"{name}-{state}", with_axe=not state.startswith("node") or state == "node-0")
    page.get_by_role("button", name=page.t("Sign out")).click()
    expect(page.locator(".sign-in")).to_be_visible()
    examine("sign-in")
    assert not problems, "\n".join(f"{name}: {problem}" for problem, name in problems.items())
