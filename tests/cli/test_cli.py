"""The daily commands, on a real ledger."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from pydantic import BaseModel

from ledgerflow import (
    Approved,
    Budget,
    Fail,
    Workflow,
    action,
    approval,
    ask,
    each,
    job,
    llm,
    parallel,
    step,
    wait_for,
)
from ledgerflow.cli import COMMANDS
from ledgerflow.common.errors import InvalidInput
from ledgerflow.models.stores import refusals
from ledgerflow.stack import Postgres, free_port, scratch_folder
from tests.support.command import Command

NASTY = "\x1b]0;title\x07\x1b[2J\x9b31m[bold red]x[/]\u202e\r会议"


class Text(BaseModel):
    text: str


@step
def draft(text: str) -> str:
    return text.upper()


@step
def publish(review: Approved[str]) -> str:
    return review.value


@step
def broken(text: str) -> str:
    raise Fail("no_good", text)


@step
def after(broken: str = "nothing") -> str:
    return f"after {broken}"


@llm
def greet() -> str:
    return "Greet me."


@action
def pay() -> int:
    raise ConnectionError("no reply")


reviewed = Workflow("reviewed", input=Text, steps=[draft, approval("review"), publish])
failing = Workflow("failing", input=Text, steps=[draft, broken, after])
HELLO = {"text": "hello"}


@pytest.fixture
def lf(kit, ledgerflow_database_url):
    kit.register(reviewed, failing)
    return Command(ledgerflow_database_url)


def suggested(lf, run, word):
    """The command that `show` offers, as arguments."""
    lines = [line for line in lf("show", run.id).stdout.splitlines() if line.startswith("  ledgerflow ")]
    return next(args[1:] for args in (shlex.split(line, comments=True) for line in lines) if word in args)


def test_help_lists_every_command():
    text = Command()("--help").stdout
    for name in (name for part in COMMANDS.values() for names in part.values() for name in names.split()):
        assert re.search(rf"^  {name} +\w", text, re.MULTILINE), name


def test_start_edit_approve_and_show(lf, kit, tmp_path):
    id = lf("start", "reviewed", "--input", "-", "--key", "k", input=json.dumps(HELLO)).stdout.strip()
    assert lf.json("start", "reviewed", "--input", json.dumps(HELLO), "--key", "k")["id"] == id
    lf("show", id, "--timeout", "0", code=4)
    kit.drain()
    assert "waiting_human" in lf("show", id, "--watch", code=3).stdout
    assert [one["run_id"] for one in lf.json("inbox")["approvals"]] == [id]
    assert id in lf("inbox").stdout
    (tmp_path / "edit.json").write_text(lf("show", id, "--subject").stdout.replace("HELLO", "edited"))
    lf("approve", id, "--value", tmp_path / "edit.json", "--by", "ana")
    lf("approve", id, code=6)
    kit.drain()
    run = kit.client.run(id)
    assert lf.json("show", id, "--watch") == run.state()
    assert run.result() == "edited"
    assert lf.json("show", id, "--events") == run.events()
    assert lf.json("show", id, "--node", "draft")["inputs"] == HELLO
    assert 'by="ana"' in lf("show", id, "--events").stdout


def test_several_approvals_are_named(lf, kit):
    flow = Workflow("two", input=Text, steps=[parallel(approval("legal", of="text"), approval("money", of="text"))])
    run = kit.run(flow, HELLO)
    choices = lf("approve", run.id, code=2).stderr
    assert all(f"{one.id}  {one.path}" in choices for one in run.approvals())
    lf("approve", run.id, "legal")
    state = lf.json("reject", run.id, "-m", "too dear", "--wait", code=1)
    assert (state["reason"], state["error"]["path"]) == ("rejected", "money")


def test_only_approvers_decide(lf, kit):
    run = kit.run(Workflow("guarded", input=Text, steps=[approval("ok", of="text", approvers="group:legal")]), HELLO)
    lf("approve", run.id, code=6)
    assert lf.json("inbox", "--for", "ben")["approvals"] == []
    assert lf.json("approve", run.id, "--group", "legal")["status"] == "completed"


def test_answer_and_signal(lf, kit):
    run = kit.run(Workflow("asks", steps=[ask("age", output=int), wait_for("paid", payload=Text)]))
    lf("approve", run.id, code=2)
    lf("answer", run.id, "--text", "old", code=2)
    lf(*suggested(lf, run, "answer")[:-1], "42")
    lf("signal", run.id, "paid", "--payload", "{}", code=2)
    lf(*suggested(lf, run, "signal")[:-1], json.dumps(HELLO))
    assert run.result(0) == HELLO


@pytest.mark.parametrize(("verb", "result"), [("retry", "fixed"), ("skip", "nothing"), ("supply", "mine")])
def test_the_commands_offered_for_a_failure_work(lf, kit, verb, result):
    run = kit.run(failing, HELLO)
    assert "It stopped at 'broken' (no_good): hello" in lf("show", run.id).stdout
    kit.replace(broken, "fixed")
    lf(*['"mine"' if word == "FILE" else word for word in suggested(lf, run, verb)])
    kit.drain()
    assert run.result(0) == f"after {result}"


@pytest.mark.parametrize("budget", [Budget(requests=0), Budget(tokens=1)])
def test_the_budget_that_ran_out_is_offered(lf, kit, budget):
    kit.model("Hello")
    run = kit.run(Workflow("thrifty", steps=[greet], budget=budget))
    lf(*suggested(lf, run, "--add-budget"))
    kit.drain()
    assert run.result(0) == "Hello"


def test_a_failure_in_a_wide_fan_out_is_shown(lf, kit):
    @step
    def half(item: int) -> int:
        if item == 3:
            raise Fail("odd")
        return item

    run = kit.run(Workflow("wide", steps=[each("all", over=lambda: list(range(70)), do=[half], limit=70)]))
    assert re.search(r"✗ +all\[3\]/half.*more nodes", lf("show", run.id).stdout, re.DOTALL)
    assert suggested(lf, run, "skip")[2] == "all[3]/half"


def test_resolve_fork_rollback_and_cancel(lf, kit):
    undone = []

    @action(compensate=lambda: undone.append(1))
    def book() -> None: ...

    run = kit.run(Workflow("pays", steps=[book, pay]))
    assert [one["path"] for one in lf.json("inbox")["unknowns"]] == ["pay"]
    lf("resolve", run.id, "pay", code=2)
    lf(*suggested(lf, run, "--not-happened"))
    kit.drain()
    assert lf.json(*suggested(lf, run, "--output")[:-1], "7")["output"] == 7
    fork = lf.json("fork", run.id, "pay", "--yes")
    assert fork["forked_from"] == run.id
    assert lf.json("cancel", fork["id"])["status"] == "cancelled"
    lf("rollback", run.id)
    kit.drain()
    assert undone == [1]


def test_jobs(lf, kit):
    asked = []
    remote = job("render", submit=lambda: "j1", poll=lambda job_id: None, cancel=lambda job_id: asked.append(job_id))
    run = kit.run(Workflow("renders", steps=[remote]))
    lf(*suggested(lf, run, "request-cancel"))
    kit.advance(10)
    assert asked == ["j1"]
    lf(*suggested(lf, run, "stop-waiting"))
    assert run.status() == "failed"


def test_runs_filters_pages_and_refusals(lf, kit):
    ids = [kit.run(flow, HELLO).id for flow in (reviewed, failing, reviewed)]
    first = lf.json("runs", "--limit", 2)
    rest = lf.json("runs", "--cursor", first["next_cursor"])
    assert [run["id"] for run in first["runs"] + rest["runs"]] == sorted(ids, reverse=True)
    assert [run["id"] for run in lf.json("runs", "--status", "failed", "--since", "1h")["runs"]] == [ids[1]]
    assert lf.json("runs", "--until", "2001-01-01")["runs"] == []
    refusals.record(kit.ledger.db, "task", "nope", None, None, InvalidInput("bad"))
    assert "runs --refused" in lf("runs").stderr
    assert "nope" in lf("runs", "--refused").stdout


def test_users_text_is_never_an_escape_code(lf, kit):
    runs = [kit.run(flow, {"text": NASTY}, key=NASTY) for flow in (reviewed, failing)]
    views = [["show", run.id, *how] for run in runs for how in ([], ["--json"], ["--events"], ["--node", "draft"])]
    for args in [*views, ["runs"], ["inbox"], ["runs", "--json"]]:
        text = re.sub(r"\x1b\[(\d|2\d|3\d)m", "", lf(*args, color=True).stdout_bytes.decode())
        assert not re.search("[\x1b\x07\x9b\u202e\r]", text), args
    assert "[bold red]x[/]" in lf("show", runs[1].id).stdout
    assert lf.json("show", runs[0].id)["key"] == NASTY


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["start", "reviwed"], 5, "Did you mean 'reviewed'?"),
        (["start", "reviewed", "-i", '{"txt": "a"}'], 2, "Did you mean 'text'?"),
        (["start", "reviewed", "-i", '{"text": "a",}'], 2, "line 1, column"),
        (["start", "reviewed", "-i", '{"text": "a", "text": "b"}'], 2, "'text' twice"),
        (["start", "reviewed", "-i", "[" * 5000], 2, "nested"),
        (["start", "reviewed", "-i", '{"text": NaN}'], 2, "not JSON data"),
        (["start", "reviewed", "-i", "absent.json"], 2, "Cannot read absent.json"),
        (["show", "12"], 5, "There is no run"),
        (["runs", "--status", "faild"], 2, "Did you mean 'failed'?"),
        (["runs", "--since", "yesterday"], 2, "such as"),
        (["retry", "x", "--add-budget", "money=3"], 2, "requests=N"),
        (["aprove"], 2, "'approve'"),
    ],
)
def test_bad_input(lf, args, code, said):
    assert said in lf(*args, code=code).stderr


def test_an_error_is_json_too(lf):
    assert lf.json("show", "12", code=5)["error"]["code"] == "not_found"


def test_unreachable_and_unmigrated_databases():
    said = Command(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db")("runs", code=7).stderr
    assert "hunter2" not in said
    with scratch_folder() as folder, Postgres(folder, settings={"fsync": "off"}) as postgres:
        assert "ledgerflow migrate" in Command(postgres.url)("runs", code=7).stderr


@pytest.mark.parametrize("command", ["runs", "inbox"])
def test_an_everyday_list_does_not_load_sqlalchemy(kit, command):
    kit.run(failing, HELLO)
    argv = [sys.executable, "-X", "importtime", "-m", "ledgerflow", command]
    env = {**os.environ, "LEDGERFLOW_DATABASE_URL": kit.database_url}
    assert "sqlalchemy" not in subprocess.run(argv, capture_output=True, text=True, env=env, check=True).stderr


def test_a_query_imports_little_and_survives_a_closed_pipe(lf, kit, ledgerflow_database_url):
    run = kit.run(failing, HELLO)
    reader, writer = os.pipe()
    os.close(reader)
    argv = [sys.executable, "-X", "importtime", "-m", "ledgerflow", "show", run.id]
    env = {**os.environ, "LEDGERFLOW_DATABASE_URL": ledgerflow_database_url}
    done = subprocess.run(argv, stdout=writer, stderr=subprocess.PIPE, text=True, env=env)
    os.close(writer)
    assert done.returncode == 141
    assert all(line.startswith("import time:") for line in done.stderr.splitlines())
    assert not re.search(r"\| +(celery|openai|sqlalchemy|fastapi|pydantic)$", done.stderr, re.MULTILINE)


def test_no_argument_causes_a_traceback(lf, kit):
    waiting, failed = (kit.run(flow, HELLO).id for flow in (reviewed, failing))
    commands = [
        *("start ?", "start reviewed -i ?", "start reviewed -i {} --key ? --tenant ?", "draw ?", "draw --version ?"),
        *(f"runs --{option} ?" for option in ("workflow", "status", "key", "since", "cursor", "limit")),
        *(
            "show ?",
            f"show {failed} --node ?",
            "inbox --for ? --group ?",
            f"approve {waiting} ?",
            f"approve {waiting}.?",
        ),
        *(f"{verb} {failed} ?" for verb in ("retry", "skip", "signal", "fork", "stop-waiting", "request-cancel")),
        *(f"retry {failed} --add-budget cost=?", f"supply {failed} after --output ?", f"cancel {failed} --by ?"),
    ]
    for command in commands:
        for text in ("", "\udcff", "x" * 5000, "9" * 30, "nan", NASTY):
            said = lf(*(word.replace("?", text) for word in command.split()), code=None)
            assert "\x1b" not in said.output, (command, text)
