from pydantic import create_model

from ledgerflow import Fail, Workflow, step, use


def node(name, function=lambda: None, **options):
    return use(step(function), name=name, **options)


def flow(*steps, options=None, **fields):
    """A workflow whose input has these typed fields."""
    input = create_model("Input", **{name: (type_, ...) for name, type_ in fields.items()})
    return Workflow("flow", input=input, steps=steps, **options or {})


def fail():
    raise Fail("broken", "It broke.")


def statuses(run):
    return {node["path"]: node["status"] for node in run.state()["nodes"]}


def events(run, type):
    return [event for event in run.events() if event["type"] == type]


def run_one(kit):
    """Run the next ready row, and nothing after it."""
    (row,) = kit.take()
    claim = kit.claim(row)
    kit.report(claim, kit.execute(claim))


def impatient(kit, run):
    """The run, for a caller whose values no worker checks until the kit is drained."""
    kit.client.session.verdicts.stand_in = None
    return kit.client.run(run.id)
