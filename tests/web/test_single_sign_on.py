"""Signing in at a real OpenID provider, through a TLS proxy in front of two servers."""

import asyncio
import contextlib
import logging
from urllib.parse import parse_qsl, urlsplit

import httpx2 as httpx
import pytest

from ledgerflow import Client
from ledgerflow.common.errors import LedgerflowError
from ledgerflow.web import oidc
from tests.apps import service
from tests.support import oidc as mock
from tests.support.serving import serving
from tests.support.tls_proxy import TlsProxy

pytestmark = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")  # The provider's.
PAGE = "/runs?status=failed&key=%E5%8D%95*"


@pytest.fixture(scope="module")
def provider():
    with mock.provider() as running:
        yield running


@pytest.fixture(scope="module")
def proxy(provider, ledgerflow_database_url):
    with contextlib.ExitStack() as exits:
        proxy, client = exits.enter_context(TlsProxy()), exits.enter_context(Client(ledgerflow_database_url))
        with pytest.MonkeyPatch.context() as patch:
            for name, value in provider.settings(proxy.url).items():
                patch.setenv(name, value)
            proxy.forward_to(*(urlsplit(exits.enter_context(serving(client))).port for _ in range(2)))
        yield proxy


@pytest.fixture
def browser(kit, proxy):
    with httpx.Client(base_url=proxy.url, verify=proxy.trust) as http:
        yield http


def leave(browser, page=PAGE):
    return browser.get(browser.get("/api/sign-in-options").json()["sso"], params={"next": page}).headers["location"]


def callback(browser, who, page=PAGE):
    return browser.post(leave(browser, page), data={"sub": who}).headers["location"]


def is_signed_in(browser):
    return browser.get("/api/session").status_code == 200


def test_a_person_returns_to_their_link_and_decides_under_their_own_name(kit, browser, proxy, caplog):
    caplog.set_level(logging.INFO)
    run, address = kit.run(service.legal), callback(browser, "lee")
    reply = browser.get(address)
    assert address.startswith(f"{proxy.url}/signin/callback?") and reply.headers["location"] == PAGE
    (began, _), (ended, _) = proxy.served[-2:]
    assert began != ended
    (cookie,) = browser.cookies.jar
    assert (cookie.name, cookie.secure, cookie.has_nonstandard_attr("HttpOnly")) == ("ledgerflow_session", True, True)
    assert "Max-Age=28800" in reply.headers["set-cookie"]
    who = browser.get("/api/session").json()
    assert (who["name"], who["roles"], who["groups"]) == ("lee@example.com", ["approve"], ["legal"])
    approve = f"/api/approvals/{run.approvals()[0].id}/approve"
    assert browser.post(approve, headers={"X-CSRF-Token": who["csrf"]}).status_code == 200
    assert run.result()["by"] == "lee@example.com"
    ours = [one.getMessage() for one in caplog.records if one.name.startswith(("ledgerflow", "uvicorn"))]
    code = dict(parse_qsl(urlsplit(address).query))["code"]
    assert ours and not [line for line in ours if code in line or mock.SECRET in line]


def test_the_groups_of_one_person_add_up(browser):
    browser.get(callback(browser, "pat"))
    who = browser.get("/api/session").json()
    assert (who["roles"], who["groups"]) == (["view", "approve", "operate"], ["board", "legal"])


@pytest.mark.parametrize(
    ("who", "reason", "logged"),
    [
        ("sam", "unmapped", "Canteen"),
        ("new", "unmapped", "LEDGERFLOW_OIDC_GROUPS"),
        ("unverified", "failed", "not verified"),
        ("nameless", "failed", "LEDGERFLOW_OIDC_NAME_CLAIM"),
        ("grouplike", "failed", "group:"),
    ],
)
def test_anyone_else_gets_nothing_and_the_log_says_why(browser, caplog, who, reason, logged):
    assert browser.get(callback(browser, who)).headers["location"] == f"{PAGE}&signin={reason}"
    assert not is_signed_in(browser) and not browser.cookies
    assert logged in "".join(one.getMessage() for one in caplog.records if one.name.startswith("ledgerflow"))


def test_a_person_can_cancel_at_the_provider(browser):
    address = browser.post(leave(browser), data={"action": "deny"}).headers["location"]
    assert browser.get(address).headers["location"] == "/?signin=denied"  # This provider leaves the state out.
    state = dict(parse_qsl(urlsplit(leave(browser)).query))["state"]
    assert browser.get(f"{address}&state={state}").headers["location"] == f"{PAGE}&signin=denied"
    assert not is_signed_in(browser)


def test_an_answer_counts_only_in_its_own_browser_and_attempt(browser, proxy):
    first, second = callback(browser, "lee", "/inbox"), callback(browser, "lee", "/workflows")
    with httpx.Client(base_url=proxy.url, verify=proxy.trust) as other:
        assert other.get(first).headers["location"] == "/?signin=stale"
        mixed = dict(parse_qsl(urlsplit(callback(other, "sam", "/")).query))
        mixed["code"] = dict(parse_qsl(urlsplit(callback(browser, "pat")).query))["code"]
        assert other.get(oidc.CALLBACK_PATH, params=mixed).headers["location"] == "/?signin=failed"
        assert not is_signed_in(other)
    assert [browser.get(address).headers["location"] for address in (first, second)] == ["/inbox", "/workflows"]
    assert browser.get(first).headers["location"] == "/?signin=stale"


def test_signing_in_never_leads_to_another_site(browser):
    assert browser.get(callback(browser, "lee", "//example.com")).headers["location"] == "/"


@pytest.mark.parametrize("how", ["signing out", "expiry", "revoking"])
def test_a_session_ends_on_every_server(kit, browser, how):
    browser.get(callback(browser, "lee"))
    cookie = {"Cookie": f"ledgerflow_session={browser.cookies['ledgerflow_session']}"}
    if how == "signing out":
        browser.delete("/api/session", headers={"X-CSRF-Token": browser.get("/api/session").json()["csrf"]})
    elif how == "expiry":
        kit.ledger.db.query("UPDATE ledgerflow.tokens SET expires_at = expires_at - interval '8 hours'")
    else:
        kit.client.tokens.revoke("lee@example.com")
    assert [browser.get("/api/session", headers=cookie).status_code for _ in range(2)] == [401, 401]


def test_while_the_provider_is_down_only_new_sign_ins_fail(kit, browser, provider):
    browser.get(callback(browser, "lee"))
    halfway = callback(browser, "pat")
    provider.stop()
    try:
        assert leave(browser) == browser.get(halfway).headers["location"] == f"{PAGE}&signin=unavailable"
        assert browser.get("/api/session").json()["name"] == "lee@example.com"
        token = kit.client.tokens.create("root", roles=["admin"])
        assert browser.post("/api/session", json={"token": token}).status_code == 200
    finally:
        provider.start()
    browser.get(callback(browser, "pat"))
    assert browser.get("/api/session").json()["name"] == "pat@example.com"


def test_without_settings_there_is_none(caller):
    assert caller().get("/api/sign-in-options").json() == {"sso": None}
    assert caller().get(oidc.START_PATH).headers["location"] == "/?signin=failed"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PUBLIC_URL", "", "needs LEDGERFLOW_PUBLIC_URL"),
        ("OIDC_ISSUER", "", "needs LEDGERFLOW_OIDC_ISSUER"),
        ("OIDC_ISSUER", "http://login.example.com", "https://"),
        ("OIDC_GROUPS", "", "needs LEDGERFLOW_OIDC_GROUPS"),
        ("OIDC_GROUPS", "Legal=approve", "must be JSON"),
        ("OIDC_GROUPS", '{"Legal": ["approver"]}', "Did you mean 'approve'"),
        ("OIDC_SESSION_HOURS", "0", "above 0"),
    ],
)
def test_a_wrong_setting_is_named(provider, monkeypatch, name, value, message):
    for variable, text in (provider.settings("https://flows.example.com") | {f"LEDGERFLOW_{name}": value}).items():
        monkeypatch.setenv(variable, text)
    with pytest.raises(LedgerflowError, match=message):
        oidc.from_settings()


def test_an_issuer_that_is_not_a_provider_is_named(provider, monkeypatch):
    wrong = {"LEDGERFLOW_OIDC_ISSUER": f"{provider.url}/jwks?then="}  # It answers with JSON of another kind.
    for variable, text in (provider.settings("https://flows.example.com") | wrong).items():
        monkeypatch.setenv(variable, text)
    with pytest.raises(oidc.Refused, match="Check LEDGERFLOW_OIDC_ISSUER"):
        asyncio.run(oidc.from_settings().address_for(oidc.Attempt(page="/"), ask_again=False))


def test_other_claims_can_give_the_name_and_the_groups(provider, monkeypatch):
    claims = {"LEDGERFLOW_OIDC_NAME_CLAIM": "sub", "LEDGERFLOW_OIDC_GROUPS_CLAIM": "roles"}
    for variable, text in (provider.settings("https://flows.example.com") | claims).items():
        monkeypatch.setenv(variable, text)
    person = oidc.from_settings().person({"sub": "u-7", "roles": "Legal", "groups": ["Platform"]})
    assert person == oidc.Person("u-7", ["approve"], ["legal"])
