"""`ledgerflow check` and `ledgerflow draw`."""

import sys

import pytest

from ledgerflow import (
    Approved,
    Budget,
    Done,
    Workflow,
    action,
    agent,
    approval,
    back_to,
    each,
    finish,
    guard,
    llm,
    loop,
    parallel,
    route,
    step,
    team,
    tool,
    use,
)
from ledgerflow.authoring import advice, drawing
from tests.support.command import Command


@llm(output=str)
def write() -> str:
    return "Write."


@step
def look() -> str:
    return "fine"


@action(idempotent=True)
def send() -> None: ...


@action(idempotent=True)
def send_if_approved(review: Approved[str] | None = None) -> None: ...


def calls(*numbers):
    return [use(write, name=f"call{number}") for number in numbers]


def reviewed(*handler):
    return guard("checked", do=[look, approval("review", on_reject=list(handler))], fallback=[])


def codes(*steps, **options):
    return [(one.code, one.spec) for one in advice.advise(Workflow("flow", steps=list(steps), **options).graph)]


def test_model_calls_in_a_row():
    assert codes(*calls(1, 2, 3, 4)) == []
    assert codes(*calls(1, 2, 3), parallel(calls(4, 5, 6), calls(7))) == [("unchecked_model_calls", "call5")]
    assert codes(*calls(1, 2, 3), look, *calls(4, 5)) == []
    assert codes(*calls(1, 2), use(write, check=bool), *calls(4, 5)) == []


def test_actions_with_no_way_to_find_out():
    assert codes(use(send, idempotent=False)) == [("no_reconcile", "send")]
    assert codes(use(send, idempotent=False, reconcile=lambda: Done(None), compensate=lambda: None)) == []


def test_actions_after_a_rejection(kit):
    tell = use(look, name="tell")
    assert codes(reviewed(tell), send) == [("runs_after_rejection", "send")]
    run = kit.run(Workflow("flow", steps=[reviewed(tell), send]))
    run.approvals()[0].reject()
    kit.drain()
    assert run.node("send")["status"] == "succeeded"
    assert codes(reviewed(tell), send_if_approved) == []
    assert codes(reviewed(finish("stop")), send) == []
    assert codes(look, approval("review", on_reject=[tell]), send) == []


def test_model_loops_need_a_budget():
    again = loop("again", do=[write], until=lambda: True)
    assert codes(again) == [("no_budget", "again")]
    assert codes(again, budget=Budget(requests=5)) == []
    assert codes(loop("again", do=[look], until=lambda: True)) == []


SHAPES = Workflow(
    "shapes",
    steps=[
        look,
        approval("review", on_reject=back_to("look")),
        route("pick", on="look", cases={'a"|<b>': [finish("stop")]}, default=[]),
        each("all", over=lambda: [1], do=[send], limit=4),
    ],
)


def test_tree():
    assert drawing.tree(SHAPES.graph).splitlines() == [
        "shapes  (workflow)",
        "├── look  (step)",
        "├── review  (approval)",
        "│   └── rejected: back to look",
        "├── pick  (route)",
        '│   ├── a"|<b>:',
        "│   │   └── stop  (finish)",
        "│   └── default: nothing",
        "└── all  (each item, 4 at a time)",
        "    └── send  (action, idempotent)",
    ]


def test_mermaid_follows_the_flow_and_quotes_labels():
    assert [line.strip() for line in drawing.mermaid(SHAPES.graph).splitlines() if "->" in line] == [
        "start --> n1",
        "n1 --> n2",
        'n2 -.->|"rejected"| n1',
        'n2 -->|"approved"| n3',
        'n3 -->|"a#34;#124;#60;b#62;"| n4',
        'n3 -->|"default"| n5',
        "n5 --> n6",
        "n6 --> done",
        "n4 --> done",
    ]


def test_agents_and_teams_are_checked_and_drawn():
    pay = use(action(lambda: None), name="pay")
    front = use(agent(tools=[look])(lambda: "Help."), name="front")
    billing = use(agent(tools=[tool(pay, approval=True)])(lambda: "Pay."), name="billing")
    desk = team("desk", agents=[front, billing])
    assert codes(desk) == [("no_reconcile", "desk.billing.pay"), ("no_budget", "desk")]
    assert codes(front, budget=Budget(requests=5)) == []
    graph = Workflow("flow", steps=[desk]).graph
    assert "desk.billing.pay.approval  (approval)" in drawing.tree(graph)
    chart = drawing.mermaid(graph)
    assert all(f'"{name}<br/>' in chart for name in ("desk", "front", "look", "billing", "pay", "approval"))
    assert chart.count(" -.- ") == 5


def test_draw_needs_only_the_ledger(kit, ledgerflow_database_url):
    kit.register(SHAPES)
    said = Command(ledgerflow_database_url)("draw", "shapes", "--format", "mermaid").stdout
    assert said.strip() == drawing.mermaid(SHAPES.graph)


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda text: (tmp_path / "my_flows.py").write_text(f"from ledgerflow import Workflow, action, step\n{text}\n")
    sys.modules.pop("my_flows", None)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("@step\ndef a(nots: str): ...\nflow = Workflow('f', steps=[a])", "my_flows.py:4: Workflow 'f'"),
        ("\ndef a(:", "my_flows.py:3: SyntaxError"),
        ("import json\njson.loads('')", "my_flows.py:3: JSONDecodeError"),
    ],
)
def test_check_names_the_file_and_line(app, text, said):
    app(text)
    assert said in Command()("check", "my_flows.py", code=1).stderr


def test_check_gives_advice_and_finds_stranded_runs(app, kit, ledgerflow_database_url):
    app("print('hi')\n@action\ndef pay() -> None: ...\nflow = Workflow('shapes', steps=[pay])")
    lf = Command(ledgerflow_database_url)
    report = lf.json("check", "my_flows")
    assert ([one["at"] for one in report["advice"]], report["stranded"]) == (["my_flows.py:3"], [])
    lf("check", "my_flows", "--strict", code=1)
    kit.run(SHAPES)
    assert "cannot continue" in lf("check", "my_flows", code=1).stdout
    lf("check", "my_flows", "--offline")
