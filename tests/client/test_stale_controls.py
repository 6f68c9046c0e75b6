"""The command line and the HTTP API act only on what was shown, and a fork names what it repeats."""

import os
import pty
import shlex
import subprocess
import sys

import httpx2 as httpx
import pytest

from tests.apps import stale
from tests.models.test_set_aside import refusing
from tests.support.command import Command
from tests.support.serving import serving

# For each control: the command's arguments, and the request's body.
CONTROLS = {
    "retry": ([], {}),
    "cancel": ([], {}),
    "rollback": ([], {}),
    "skip": (["confirm"], {"path": "confirm"}),
    "supply": (["confirm", "--output", '"yes"'], {"path": "confirm", "output": "yes"}),
    "resolve": (["confirm", "--not-happened"], {"path": "confirm", "happened": False}),
    "fork": (["confirm"], {"path": "confirm"}),
    "stop-waiting": (["confirm"], {"path": "confirm"}),
    "request-cancel": (["confirm"], {"path": "confirm"}),
}


@pytest.fixture
def lf(kit, ledgerflow_database_url):
    return Command(ledgerflow_database_url)


@pytest.fixture
def api(kit):
    headers = {"Authorization": f"Bearer {kit.client.tokens.create('ana', roles=['operate'])}"}
    with serving(kit.client) as url, httpx.Client(base_url=f"{url}/api/runs", headers=headers) as http:
        yield http


def printed(lf, run, word):
    (line,) = [line for line in lf("show", run.id).stdout.splitlines() if "  ledgerflow " in line and word in line]
    return shlex.split(line, comments=True)[1:]


def test_every_control_refuses_what_was_shown_before_a_retry(kit, lf, api):
    run = kit.run(stale.booking)
    of_run, of_node = run.state()["shown"], run.node("confirm")["shown"]
    assert api.post(f"/{run.id}/retry", json={"shown": of_run}).status_code == 200
    assert run.wait() == "failed"
    events = run.events()
    for verb, (arguments, body) in CONTROLS.items():
        shown = of_node if body else of_run
        assert lf.json(verb, run.id, *arguments, "--shown", shown, code=6)["error"]["code"] == "already_decided"
        refusal = api.post(f"/{run.id}/{verb}", json={**body, "shown": shown})
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (409, "already_decided")
    assert run.events() == events and len(kit.client.runs().runs) == 1


def test_a_printed_command_works_once(kit, lf):
    for flow, word in [(stale.payment, "--not-happened"), (stale.booking, "retry"), (stale.rounds, "signal")]:
        run = kit.run(flow)
        command = ['"yes"' if part == "FILE" else part for part in printed(lf, run, word)]
        lf(*command)
        kit.drain()
        assert "has changed since it was shown" in lf(*command, code=6).stderr


def test_a_signal_for_round_one_is_refused_in_round_two(kit, api):
    run = kit.run(stale.rounds)
    signal = {"name": "offer", "payload": "yes", "shown": run.node("offer")["shown"]}
    assert api.post(f"/{run.id}/signal", json=signal).status_code == 200
    kit.drain()
    assert api.post(f"/{run.id}/signal", json=signal).status_code == 409


def test_a_script_must_agree_to_repeat_actions(kit, lf, api):
    run = kit.run(stale.booking)
    assert "\n  book\nNothing was started" in lf("fork", run.id, "book", input="y\n", code=6).stderr
    listed = api.get(f"/{run.id}/repeated-by-fork", params={"path": "book"}).json()["nodes"]
    assert [node["path"] for node in listed] == ["book"]
    assert api.post(f"/{run.id}/fork", json={"path": "book", "may_repeat": []}).status_code == 409
    assert len(kit.client.runs().runs) == 1
    assert "  book" in lf("fork", run.id, "book", "--yes").stderr
    assert lf("fork", run.id, "confirm").stderr == ""
    assert api.post(f"/{run.id}/fork", json={"path": "book", "may_repeat": ["book"]}).status_code == 200
    assert len(kit.client.runs().runs) == 4


@pytest.mark.parametrize(("answer", "goes_on", "code"), [("y", False, 0), ("", False, 6), ("y", True, 6)])
def test_a_person_at_a_terminal_is_asked_about_a_fork(kit, ledgerflow_database_url, answer, goes_on, code):
    run = kit.run(stale.delivery, {"customer": "Ben"})
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "ledgerflow", "fork", run.id, "draft"]
    env = {**os.environ, "LEDGERFLOW_DATABASE_URL": ledgerflow_database_url}
    with (
        subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE, text=True, env=env) as process,
        open(keyboard, "w", buffering=1) as keys,
    ):
        os.close(terminal)
        assert "  book\n" in iter(process.stderr.readline, "")
        if goes_on:
            run.signal("go", "now")
            assert run.wait() == "completed"
        keys.write(f"{answer}\n")
        assert process.wait(30) == code
    assert len(kit.client.runs().runs) == (2 if code == 0 else 1)


def test_an_idempotent_action_with_an_unclear_outcome_gets_the_commands_that_apply(kit, lf):
    failed, guarded = kit.run(stale.unguarded), kit.run(stale.guarded)
    assert (failed.wait(), guarded.wait()) == ("failed", "waiting_human")
    for run in (failed, guarded):
        text = lf("show", run.id).stdout
        assert "may have taken effect" in text and "it did not: its failure stands" in text
        assert "ledgerflow skip" not in text and "ledgerflow supply" not in text
    lf(*printed(lf, guarded, "retry"))
    assert guarded.wait() == "waiting_human"
    for run in (failed, guarded):
        lf(*printed(lf, run, "--not-happened"))
    assert guarded.wait() == "completed"
    lf(*printed(lf, failed, "skip"))


def test_a_cancel_that_waits_for_an_unknown_outcome_offers_no_new_attempt(kit, lf):
    run = kit.run(stale.guarded)
    assert run.wait() == "waiting_human"
    run.cancel()
    kit.drain()
    text = lf("show", run.id).stdout
    assert "it did not: it is cancelled" in text and "ledgerflow retry" not in text


def test_a_sub_workflow_that_was_rolled_back_can_only_be_forked(kit, lf):
    run = kit.run(stale.undone)
    assert "ledgerflow retry" not in lf("show", run.id).stdout
    assert "  inner/book" in lf(*printed(lf, run, "fork"), "--yes").stderr


def test_a_node_that_is_set_aside_is_shown(kit, lf):
    run = kit.run(stale.nap)
    with refusing(kit.ledger.db, run):
        kit.advance(61)
    assert "'pause' is set aside" in lf("show", run.id).stdout
    assert f"ledgerflow show {run.id}" in lf("inbox").stderr
