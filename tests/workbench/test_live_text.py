"""A model's text reaches the run page as it is written: a real worker, and an endpoint that streams slowly."""

import pytest

from ledgerflow.testing.endpoint import ScriptedEndpoint
from ledgerflow.testing.script import reply
from ledgerflow.web import signin
from tests.support.browser import chromium, expect, needs_chromium, press, shoot
from tests.support.cluster import cluster, until
from tests.support.serving import serving
from tests.workbench.conftest import at_both_sizes

pytestmark = [needs_chromium, pytest.mark.slow]
STORY = "Once upon a time" + ", and then" * 500 + " the end."


def answer(request):
    return reply(STORY, pause=0.2) if "story" in request.prompt else "a fox"


@pytest.fixture(scope="module")
def site():
    with ScriptedEndpoint(*[answer] * 4) as model:
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "scripted-key", "LEDGERFLOW_MODEL": "scripted"}
        with (
            cluster("tests.apps.writing", "worker", "orchestrator", env=env, lease=15) as engine,
            serving(engine.client) as url,
            chromium() as browser,
        ):
            yield engine, url, browser


def is_listening(engine):
    return engine.db.query("SELECT FROM pg_stat_activity WHERE application_name = 'ledgerflow-stream'") != []


@at_both_sizes
def test_the_text_streams_after_budget_is_added(site, width):
    engine, url, browser = site
    run = engine.client.start("writing", {})
    assert run.wait(30) == "failed"
    with browser.new_context(viewport={"width": width, "height": 800}) as context:
        page = context.new_page()
        page.goto(signin.link(engine.client, url, "ana", f"/runs/{run.id}", roles=["operate"]))
        press(page, "Add budget")
        page.get_by_label("More requests").fill("1")
        until(lambda: is_listening(engine))  # Although the run has failed.
        press(page, "Add and retry")
        text = page.locator("pre.live")
        expect(text).to_contain_text("Once upon a time")
        expect(text).not_to_have_text(text.inner_text())
        assert run.status() == "running"
        shoot(page, f"live-text-{width}")
    run.cancel()
