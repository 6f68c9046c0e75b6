"""The workbench on runs of the examples and of a team, which the kit makes in this process."""

import contextlib
import json

import pytest

from examples import after_sales, config_repair, scripted
from examples.shop import Shop, open_shop
from ledgerflow import approval, ask, guard, team, tool
from ledgerflow.testing.script import refusal, tool_call
from ledgerflow.web import signin
from tests.apps import stale
from tests.support.browser import chromium, expect, needs_chromium, press, shoot
from tests.support.serving import serving
from tests.worker.test_agents import PAY, flow, helper, refund

pytestmark = [pytest.mark.slow, needs_chromium]


@pytest.fixture
def visit(kit):
    with serving(kit.client) as url, chromium() as browser:
        page, errors = browser.new_page(reduced_motion="reduce"), []
        page.on("pageerror", lambda error: errors.append(str(error)))

        def visit(path):
            page.goto(signin.link(kit.client, url, "ana", path, roles=["admin"]))
            return page

        yield visit
    assert errors == []


def test_a_handled_failure_offers_no_repair(kit, visit):
    with contextlib.closing(Shop(":memory:")) as shop:
        kit.provide(open_shop, shop)
        kit.model({"reasoning": "Hm.", "action": "refund", "confidence": 0.1})
        run = kit.run(after_sales.after_sales, after_sales.SAMPLES[0])
    page = visit(f"/runs/{run.id}?node=output_sentinel")
    expect(page.locator(".inspector .row > .button:not(.quiet)")).to_have_text(["Fork from here"])
    expect(page.locator(".node[data-path=outcome]")).to_contain_text("Ended early")
    shoot(page, "after-sales")

    kit.model(refusal())
    waiting = kit.run(flow(guard("safe", do=[helper("a")], fallback=[ask("person", output=str)])), {})
    page = visit(f"/runs/{waiting.id}?node=a")
    expect(page.locator(".inspector .row > .button:not(.quiet)")).to_have_text(["Fork from here"])


def test_a_sub_workflows_rollback_is_drawn_inside_it(kit, visit):
    run = kit.run(stale.undone)
    page = visit(f"/runs/{run.id}?node=inner")
    expect(page.locator(".node[data-path$='.rollback']")).to_have_count(1)
    expect(page.locator(".frame .node[data-path='inner/.rollback']")).to_contain_text("Done")
    expect(page.locator(".notice .button:not(.quiet)")).to_have_text(["Fork from here"])
    shoot(page, "inner-rollback")


def test_a_link_opens_its_round_and_snapshots_download(kit, visit, tmp_path):
    (file := tmp_path / "settings.json").write_text('{"theme": "light", "port": 8080}')
    kit.model(scripted.config_repair)
    page = visit(f"/runs/{kit.run(config_repair.config_repair, {'path': str(file)}).id}?node=repair")
    expect(page.get_by_role("button", name="Round 1", exact=True)).to_have_attribute("aria-pressed", "true")
    page.get_by_role("tab", name="Artifacts").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="config.json").first.click()
    shoot(page, "artifacts")
    assert download.value.suggested_filename == "config.json"
    assert json.loads(download.value.path().read_bytes()) == {"theme": "dark", "port": 80}


def test_two_people_approve_a_teams_tool(kit, visit):
    billing = helper("billing", tool(refund, approval=approval("ok", required=2)))
    kit.model(tool_call("transfer_to_billing", brief="yours"), PAY, "done")
    run = kit.run(flow(team("desk", agents=[helper("triage"), billing])), {})
    page = visit(f"/runs/{run.id}?node=desk")
    expect(page.locator(".review h2")).to_have_text("May “billing” use “refund”?")
    expect(page.locator(".helpers")).to_contain_text("refund-1.approval")
    expect(page.locator(".inspector")).to_contain_text("Agents, in turn")
    expect(page.get_by_role("button", name="Skip", exact=True)).to_have_count(0)
    press(page, "Approve")
    expect(page.locator(".review")).to_contain_text("1 of 2 approvals: ana")
    shoot(page, "team")
    run.approve(by="ben")
    assert run.result() == "done"
