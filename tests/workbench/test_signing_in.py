"""Single sign-on and roles in a real browser, through a TLS proxy in front of two `ledgerflow serve` processes."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest

from ledgerflow.stack.servers import free_port
from ledgerflow.web import signin
from tests.apps import service
from tests.support import oidc
from tests.support.browser import chromium, expect, needs_chromium, press, shoot
from tests.support.cluster import until
from tests.support.tls_proxy import TlsProxy
from tests.workbench import words
from tests.workbench.accessibility import serious_findings
from tests.workbench.conftest import on_both_screens

pytestmark = [
    needs_chromium,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning"),
]
COMPANY = "Sign in with your company account"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def provider():
    with oidc.provider() as running:
        yield running


@pytest.fixture(scope="module")
def site(provider, ledgerflow_database_url):
    with contextlib.ExitStack() as exits:
        proxy, ports = exits.enter_context(TlsProxy()), []
        env = {**os.environ, **provider.settings(proxy.url), "LEDGERFLOW_DATABASE_URL": ledgerflow_database_url}
        for port in (free_port(), free_port()):
            command = [sys.executable, "-m", "ledgerflow", "serve", "--port", str(port)]
            exits.callback(exits.enter_context(subprocess.Popen(command, env=env)).terminate)
            ports.append(port)
        until(lambda: all(map(is_listening, ports)), 60)
        proxy.forward_to(*ports)
        yield proxy, exits.enter_context(chromium())


@pytest.fixture
def page(kit, site, width, locale):
    proxy, browser = site
    screen = {"viewport": {"width": width, "height": 800}, "locale": locale}
    with browser.new_context(base_url=proxy.url, ignore_https_errors=True, **screen) as context:
        context.route("https://cdn.jsdelivr.net/**", lambda route: route.abort())  # The provider's style sheet.
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.t = lambda phrase: words.translate(locale, phrase)
        yield page
    assert errors == []


def sign_in(page, who):
    page.get_by_role("link", name=page.t(COMPANY)).click()
    press(page, who)


def navigation(page):
    return page.locator("header.topbar nav a").evaluate_all("links => links.map((link) => link.pathname)")


@on_both_screens
def test_a_reviewer_follows_a_link_signs_in_and_decides(kit, page, site, locale):
    run = kit.run(service.legal)
    link = f"{site[0].url}/approvals/{run.approvals()[0].id}"
    page.goto(link)
    expect(page.get_by_role("link", name=page.t(COMPANY))).to_be_focused()
    shoot(page, f"sign-in-{locale}")
    assert serious_findings(page) == []
    sign_in(page, "lee")
    expect(page.locator(".review")).to_contain_text("HELLO")
    assert (page.url, navigation(page)) == (link, ["/inbox"])
    assert page.locator("main a[href^='/runs']").count() == 0
    (cookie,) = [one for one in page.context.cookies() if one["name"].startswith("ledgerflow")]
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")
    shoot(page, f"reviewer-{locale}")
    press(page, page.t("Approve"))
    until(lambda: not run.approvals())
    kit.drain()
    assert run.result()["by"] == "lee@example.com"

    page.goto(f"/runs/{run.id}")
    expect(page.locator("h1")).to_have_text(page.t("Your roles do not include this page"))
    shoot(page, f"closed-{locale}")
    assert serious_findings(page) == []
    page.goto("/")
    expect(page).to_have_url("/inbox")


def test_after_a_refusal_an_expiry_or_signing_out_the_person_comes_back_to_the_same_page(kit, page, provider):
    address, problem = "/runs?status=failed", page.get_by_role("alert")
    page.goto(address)
    provider.stop()
    try:
        page.get_by_role("link", name=COMPANY).click()
        expect(problem.filter(has_text="is not answering")).to_be_visible()
    finally:
        provider.start()
    sign_in(page, "sam")
    expect(problem.filter(has_text="has no access here")).to_be_visible()
    shoot(page, "unmapped")
    sign_in(page, "pat")
    expect(page.locator("h1")).to_have_text("Runs")
    expect(page).to_have_url(address)

    kit.ledger.db.query("UPDATE ledgerflow.tokens SET expires_at = now()")
    page.get_by_role("link", name="Workflows").click()
    expect(problem.filter(has_text="You were signed out")).to_be_visible()
    sign_in(page, "pat")
    expect(page.locator("h1")).to_have_text("Workflows")

    press(page, "Sign out")
    page.get_by_role("link", name=COMPANY).click()
    page.wait_for_url(f"{provider.url}/**")
    assert "prompt=login" in page.url


def test_a_stream_passes_the_proxy_and_another_origin_can_change_nothing(kit, page, site, provider):
    run, url = kit.run(service.patient), site[0].url
    page.goto(f"/runs/{run.id}")
    sign_in(page, "pat")
    expect(page.locator("h1")).to_have_text("patient")
    page.evaluate(
        """(address) => new Promise((resolve) => {
            window.seen = [];
            const source = new EventSource(address);
            source.addEventListener("change", (event) => resolve(seen.push(JSON.parse(event.data).type)));
        })""",
        f"/api/runs/{run.id}/stream",
    )

    with TlsProxy() as neighbour:  # The same site at another origin, so the browser does send the cookie.
        neighbour.forward_to(provider.port)
        other = page.context.new_page()
        other.goto(f"{neighbour.url}/jwks")
        read = "(address) => fetch(address, { credentials: 'include' }).then(() => 'read', () => 'blocked')"
        assert other.evaluate(read, f"{url}/api/session") == "blocked"
        other.set_content(f'<form method="post" action="{url}/api/runs/{run.id}/cancel"><button>Go</button></form>')
        with other.expect_response("**/cancel") as posted:
            press(other, "Go")
        assert posted.value.status == 403

    run.signal("go", "now")
    kit.drain()
    until(lambda: "run.completed" in page.evaluate("seen"))


@on_both_screens
def test_a_starter_is_offered_only_what_they_can_use(kit, page, site, locale):
    own, _ = kit.run(service.echo, by="ana"), kit.run(service.review, by="bob")
    refused = []
    page.on("response", lambda reply: reply.status == 403 and refused.append(reply.url))
    page.goto(signin.link(kit.client, site[0].url, "ana", roles=["start"]))
    expect(page.locator("main a[href^='/runs/']")).to_have_count(1)
    assert navigation(page) == ["/runs", "/workflows"]
    for path, heading in {f"/runs/{own.id}": "echo", "/workflows": page.t("Workflows")}.items():
        page.goto(path)
        expect(page.locator("h1")).to_have_text(heading)
        assert page.locator("a[href='/workflows/echo']").count() == 0  # Its statistics are about everyone's runs.
    shoot(page, f"starter-{locale}")
    page.locator("a[href='/workflows/echo/start']").click()
    page.locator("main form button.primary").click()
    page.wait_for_url("**/runs/*")
    assert refused == []
