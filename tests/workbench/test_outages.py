"""The workbench says when its database, its server or the workers are away, and recovers with no help."""

import time

import pytest

from ledgerflow import Client
from ledgerflow.models.schema.migrate import migrate
from ledgerflow.models.stores.processes import Lease
from ledgerflow.stack import Postgres, scratch_folder
from ledgerflow.web import signin
from tests.apps import stale
from tests.support.browser import chromium, expect, needs_chromium, shoot
from tests.support.cluster import cluster, until
from tests.support.serving import serving
from tests.workbench.accessibility import serious_findings
from tests.workbench.conftest import DESKTOP, PHONE, on_both_screens

pytestmark = [pytest.mark.slow, needs_chromium]


@pytest.fixture(scope="module")
def postgres():
    with scratch_folder() as folder, Postgres(folder, settings={"fsync": "off"}) as postgres:
        migrate(postgres.url)
        yield postgres


@pytest.fixture(scope="module")
def ledgerflow_database_url(postgres):
    """One that these tests may stop."""
    return postgres.url


@pytest.fixture(scope="module")
def site(ledgerflow_database_url):
    with Client(ledgerflow_database_url) as client, serving(client) as url, chromium() as browser:
        yield url, browser


def says(page, phrase):
    expect(page.locator(".health")).to_contain_text(page.t(phrase, area="shell"))


def look_again(page):
    page.evaluate("async () => (await import('/static/js/health.js')).checkHealth()")


@pytest.mark.slow
@on_both_screens
def test_pages_tell_of_a_stopped_database_and_recover(kit, site, visit, postgres):
    run = kit.run(stale.refund, {"customer": "Ada"})
    typing, reloaded, moved, arriving = (visit("/inbox") for _ in range(4))
    typing.locator("main textarea:visible").fill("Half a thought")
    link = signin.link(kit.client, site[0], "bo", "/inbox", roles=["approve"])
    arriving.context.clear_cookies()
    postgres.stop()
    try:
        reloaded.reload()
        moved.locator("nav a[href='/workflows']").click()
        arriving.goto(link)
        for page in (typing, reloaded, moved, arriving):
            says(page, "The database is not available.")
            expect(page.locator(".sign-in")).to_have_count(0)
        assert serious_findings(moved) == []
        shoot(moved, f"outage-{moved.viewport_size['width']}")
    finally:
        postgres.start()
    for page in (typing, reloaded, arriving):
        expect(page.locator("main")).to_contain_text("Refund Ada in full.")
    expect(moved.locator("main a[href='/workflows/refund']").first).to_be_visible()
    expect(typing.locator(".health")).not_to_have_attribute("data-trouble", "database")
    expect(typing.locator("main textarea:visible")).to_have_value("Half a thought")
    assert run.approvals()


def test_a_page_that_could_not_reach_the_server_loads_when_it_can(kit, visit):
    kit.register(stale.refund)
    page = visit("/runs")
    page.context.set_offline(True)
    page.locator("nav a[href='/workflows']").click()
    says(page, "The server cannot be reached.")
    page.context.set_offline(False)
    expect(page.locator("main a[href='/workflows/refund']").first).to_be_visible()
    expect(page.locator(".health")).to_be_empty()


@on_both_screens
def test_a_reviewer_is_told_which_process_is_missing(visit, postgres):
    page = visit("/inbox", roles=["approve"])
    for role, phrase in [
        ("worker", "No worker is running."),
        ("orchestrator", "No orchestrator is running."),
        ("beat", "The beat process is not running."),
    ]:
        says(page, phrase)
        lease = Lease(postgres.url, role)
        lease.seconds = 600
        lease.renew()
        lease.db.close()
        look_again(page)
    expect(page.locator(".health")).to_be_empty()


@pytest.mark.slow
def test_a_killed_worker_is_missed_with_no_orchestrator_to_end_its_lease():
    with cluster("tests.apps.stale", "worker") as engine:
        assert engine.client.ops.missing_roles() == ["orchestrator", "beat"]
        engine.running("worker")[0].kill()
        until(lambda: "worker" in engine.client.ops.missing_roles())


@pytest.mark.parametrize(("width", "error"), [(DESKTOP, -7200), (PHONE, 7200)])
def test_times_do_not_depend_on_the_browsers_clock(kit, visit, error):
    run = kit.run(stale.refund, {"customer": "Ada"})
    page = visit("/workflows")
    page.clock.set_system_time(time.time() + error)
    page.goto(page.url.replace("/workflows", f"/runs/{run.id}"))
    expect(page.locator("main time.relative").first).to_have_text("just now")
    age = "async (at) => (await import('/static/js/lib/format.js')).secondsBetween(at)"
    assert abs(page.evaluate(age, run.record()["created_at"])) < 600
