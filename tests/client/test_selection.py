"""Finding runs: labels, every filter, the search, and short ids."""

import random
from datetime import timedelta
from unittest import mock

import pytest
from pydantic import BaseModel, Field, SecretStr

from ledgerflow import Fail, Workflow, approval
from ledgerflow.common.errors import BuildError, InvalidInput, NotFound
from ledgerflow.models.queries import selection
from ledgerflow.orchestrator.engine.controls import starts
from tests.support.command import Command
from tests.support.helpers import flow, node


class Order(BaseModel):
    id: int = Field(alias="orderId")
    note: str | None = None
    card: SecretStr = SecretStr("")


class Purchase(BaseModel):
    order: Order


def labelled(labels):
    return Workflow("buy", input=Purchase, steps=[node("pay")], labels=labels)


def test_labels_come_from_the_input_and_the_start_and_go_to_forks(kit):
    buy = labelled({"order": "order.id", "note": "order.note"})
    run = kit.run(buy, {"order": {"orderId": 7}}, labels={"region": "eu"})
    assert run.state()["labels"] == {"order": "7", "region": "eu"}
    assert list(kit.client.select(labels={"order": 7, "region": "eu"})) == [run]
    fork = run.fork("pay")
    assert list(kit.client.select(labels={"order": 7, "region": "eu"})) == [fork, run]
    odd = kit.run(buy, {"order": {"orderId": 8, "note": "\0" + "长" * 999}}, labels={"order": "own"})
    assert odd.fork("pay").state()["labels"] == odd.state()["labels"]
    assert odd.state()["labels"] == {"order": "own", "note": "\\x00" + "长" * 251}


def test_a_repeated_key_adds_no_labels_and_erasing_leaves_none(kit):
    run = kit.run(flow(node("a")), key="k", labels={"email": "ana@example.com"})
    kit.run(flow(node("a")), key="k", labels={"email": "other"})
    assert kit.client.select(search="other").count() == 0
    kit.client.ops.erase(run.id[-12:])
    assert kit.ledger.db.query("SELECT * FROM ledgerflow.labels") == []


@pytest.mark.parametrize(
    "labels", [{"a": "order.card"}, {"a": "order"}, {"a": "order.nope"}, {"a=": "order.id"}, ["a"]]
)
def test_a_workflow_cannot_label_by_a_secret_or_by_what_is_no_field(labels):
    with pytest.raises(BuildError):
        labelled(labels)


@pytest.mark.parametrize("labels", [{"@by": "x"}, {"a": ""}, {"a": None}, {"a": "x" * 256}, "a=b", {1: "x"}])
def test_bad_labels_start_nothing(kit, labels):
    with pytest.raises(InvalidInput, match="label"):
        kit.start(flow(node("a")), labels=labels)
    assert kit.client.select().count() == 0


def test_random_filters_agree_with_a_plain_search_of_the_runs(kit, monkeypatch):
    monkeypatch.setattr(selection, "SAMPLE", 8)
    dice = random.Random(16)

    def failing_at(name):
        def work(at: str, code: str) -> None:
            if at == name:
                raise Fail(code, "No.")

        return node(name, work)

    input = flow(node("a"), at=str, code=str).input
    flows = [Workflow(name, input=input, steps=[failing_at("a"), failing_at("b")]) for name in ("x", "y")]
    flows.append(Workflow("x", input=input, steps=[failing_at("b"), approval("ok", of="at")]))
    facts = []
    for n in range(40):
        labels = {name: dice.choice(["eu", "us", "k1"]) for name in dice.sample(["from", "to"], dice.randrange(3))}
        tenant, trace = dice.choice([None, "acme", "it's"]), dice.choice([None, None, "mine", "ab" * 16])
        parent = f"00-{trace}-{'1' * 16}-01" if trace == "ab" * 16 else trace
        data = {"at": dice.choice("abc"), "code": dice.choice(["down", "late"])}
        run = kit.run(dice.choice(flows), data, key=f"k{n}", labels=labels, tenant=tenant, trace_id=parent)
        state = run.state(limit=0)
        facts.insert(0, {**state, "tenant": tenant, "node": (state["error"] or {}).get("node")})

    def words(run):
        pairs = map("=".join, run["labels"].items())
        return [run["id"], run["id"][-12:], run["key"], run["trace_id"], *run["labels"].values(), *pairs]

    def matches(run, name, value):
        if name == "labels":
            return value.items() <= run["labels"].items()
        return value in words(run) if name == "search" else value in (None, run[name])

    names = ["workflow", "status", "reason", "node", "key", "tenant", "labels", "trace_id", "version", "search"]
    for _ in range(150):
        like = {name: dice.choice(facts[:6]) for name in dice.sample(names, dice.randint(1, 3))}
        filters = {name: dice.choice(words(run)) if name == "search" else run[name] for name, run in like.items()}
        expected = [run["id"] for run in facts if all(matches(run, *one) for one in filters.items())]
        runs = kit.client.select(**filters, since=timedelta(hours=1)) if dice.random() < 0.3 else None
        runs, paged, cursor = runs or kit.client.select(**filters), [], None
        while cursor or not paged:
            page = runs.page(cursor=cursor, limit=7)
            paged, cursor = [*paged, [run["id"] for run in page.runs]], page.next_cursor
        assert [id for ids in paged for id in ids] == [run.id for run in runs] == expected, filters
        assert runs.count() == len(expected), filters
        failed = sum(run["status"] == "failed" for run in facts if run["id"] in expected)
        assert sum(cause.count for cause in runs.causes()) == failed, filters


def test_a_misspelt_filter_is_refused_and_not_ignored(kit):
    with pytest.raises(InvalidInput, match="Did you mean 'reason'"):
        kit.client.select(reasn="down")


def test_a_short_id_stands_for_a_run_everywhere_unless_two_have_it(kit):
    asks, command = flow(approval("ok", of="n"), n=int), Command(kit.database_url)
    ids = [f"01900000-0000-7000-8000-{digits}deadbeef" for digits in ("aaaa", "bbbb")]
    with mock.patch.object(starts, "new_run_id", side_effect=ids):
        first, second = (kit.run(asks, {"n": n}) for n in (1, 2))
    (request,) = first.approvals()
    assert kit.client.approval(request.id[24:]).id == request.id
    assert list(kit.client.progress([first.id[-12:]])) == [first.id]
    command("approve", first.id[-12:].upper())
    kit.drain()
    assert command.json("show", first.id[-12:])["status"] == "completed"
    assert "2 runs have an id that ends in deadbeef" in command("cancel", "deadbeef", code=2).stderr
    assert list(kit.client.select(search="deadbeef")) == [second, first]
    with pytest.raises(NotFound):
        kit.client.run("ccccdeadbeef")


def test_the_short_ids_that_we_print_are_random_in_every_digit():
    """So a million of them, even of one instant, hold a clash one time in 560."""
    ids = [starts.new_run_id(1e9)[-12:] for _ in range(2000)]
    assert {len(set(digits)) for digits in zip(*ids, strict=True)} == {16}


def test_the_command_starts_with_labels_and_finds_by_them(kit):
    kit.register(flow(node("a")))
    command = Command(kit.database_url)
    id = command("start", "flow", "--label", "a=1", "--label", "b=x=y").stdout.strip()
    assert [run["id"] for run in command.json("runs", "--label", "b=x=y", "--label", "a=1")["runs"]] == [id]
    assert "NAME=VALUE" in command("runs", "--label", "a", code=2).stderr
