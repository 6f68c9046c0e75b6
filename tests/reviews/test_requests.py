"""A request's own document holds all that a person needs to decide it."""

import asyncio
import json
import random
from functools import partial

import pytest
from pydantic import BaseModel, Secret, create_model

from ledgerflow import (
    AsyncClient,
    BuildError,
    NotFound,
    Workflow,
    approval,
    ask,
    each,
    loop,
    route,
    step,
    tool,
)
from ledgerflow.client.reviews import changes
from ledgerflow.orchestrator.deploys import deploys
from tests.apps import values
from tests.apps.reviewing import Case, case, lookup, order, refunds
from tests.support.helpers import flow
from tests.worker.test_agents import PAY, helper, refund

MASK = "[secret]"
EDITED = {"amount": "900.00", "method": "voucher", "reason": "The order arrived with a cracked top."}


def open_request(run):
    (request,) = run.approvals()
    return request


@step
def proposed() -> int:
    return 1


def evidence_of(kit, show, *before):
    run = kit.run(Workflow("shown", input=Case, steps=[*before, proposed, approval("review", show=show)]), case())
    return open_request(run).evidence


def test_evidence_has_the_values_by_path_and_no_secret(kit):
    run = kit.run(refunds(), case())
    request = open_request(run)
    assert request.evidence["ticket"] == {**case()["ticket"], "card": MASK}
    assert request.evidence["order"]["lines"][0] == {"item": "Standing desk", "price": "1480.00"}
    assert kit.client.inbox()[0].document == kit.client.approval(request.id).document == request.document
    assert "4111" not in json.dumps([request.document, run.record()])


@pytest.mark.parametrize(
    ("show", "expected"),
    [
        ("ticket.customer", {"ticket.customer": "Lena Fischer"}),
        (["ticket.card", "order.number"], {"ticket.card": MASK, "order.number": 20417}),
        (lambda ticket: {"note": f"paid by {ticket.card.get_secret_value()}"}, {"note": f"paid by {MASK}"}),
        (lambda order: len(order.lines), {"value": 2}),
    ],
)
def test_show_takes_a_path_a_list_or_a_function(kit, show, expected):
    assert evidence_of(kit, show, order) == expected


def test_a_short_secret_is_masked(kit):
    class Safe(BaseModel):
        pin: Secret[int]

    run = kit.run(Workflow("safe", input=Safe, steps=[proposed, approval("review", show="pin")]), {"pin": 7})
    assert open_request(run).evidence == {"pin": MASK}


@pytest.mark.parametrize("show", [["bank", "shop"], ["shop", "bank"]])
@pytest.mark.parametrize("asks", [False, True])
def test_sources_whose_classes_share_a_name_are_each_masked_by_their_own(kit, show, asks):
    def account(pin):
        card = create_model("Card", pin=(pin, ...))
        return create_model("Account", cards=(list[create_model("Slot", card=(card, ...))], ...))

    def holding(pin):
        return {"cards": [{"card": {"pin": pin}}]}

    review = ask("review", output=str, show=show) if asks else approval("review", show=show)
    workflow = flow(proposed, review, bank=account(Secret[int]), shop=account(int))
    request = open_request(kit.run(workflow, {"bank": holding(7), "shop": holding(8)}))
    assert (request.subject if asks else request.evidence) == {"bank": holding(MASK), "shop": holding(8)}


def test_a_source_that_did_not_run_has_no_value(kit):
    branch = route("kind", on=lambda: "b", cases={"a": [order]}, default=[])
    assert evidence_of(kit, ["order", "order.number"], branch) == {"order": None, "order.number": None}


@pytest.mark.parametrize(("show", "words"), [("invoice", "no input field or node"), ([1], "takes dotted paths")])
def test_a_wrong_source_is_refused_when_built(show, words):
    with pytest.raises(BuildError, match=words):
        flow(proposed, approval("review", show=show))


def test_evidence_is_not_worked_out_if_nobody_is_asked(kit):
    run = kit.run(flow(proposed, approval("review", when=lambda: False, show=lambda: 1 / 0)))
    assert run.result()["auto"]


def test_each_item_and_a_tool_call_have_their_own_evidence(kit):
    items = each("lines", over="order.lines", item="line", do=[proposed, approval("ok", show=["line.item"])])
    assert [one.evidence for one in kit.run(flow(order, items)).approvals()] == [
        {"line.item": "Standing desk"},
        {"line.item": "Lamp"},
    ]
    kit.model(PAY)
    run = kit.run(flow(order, helper("a", tool(refund, approval=approval("ok", show="order.number")))))
    assert open_request(run).evidence == {"order.number": 20417}


def test_a_later_round_says_why_it_came_back_what_changed_and_that_it_is_the_last(kit):
    run = kit.run(refunds(), case())
    first = open_request(run).document
    assert (first["previous"], first["round"], first["max_rounds"], first["last_round"]) == (None, 1, 2, False)
    run.reject(by="ben", comment="The lamp is fine.")
    second = open_request(run).document
    previous = second["previous"]
    assert (previous["decision"], previous["by"], previous["comment"]) == ("rejected", "ben", "The lamp is fine.")
    assert previous["changes"][0] == {"path": ["amount"], "before": "1539.90", "after": "1480.00"}
    assert (second["round"], second["last_round"]) == (2, True)
    run.reject()
    assert run.reason == "attempt_limit"


def test_a_round_of_a_loop_is_compared_with_the_one_before(kit):
    @step
    def draft(ctx) -> str:
        return ctx.path

    run = kit.run(flow(loop("tries", do=[draft, approval("review", on_reject=[])], until=lambda: False, max_rounds=3)))
    run.reject(comment="again")
    document = open_request(run).document
    assert document["previous"]["changes"] == [{"path": [], "before": "draft", "after": "draft@2"}]


def test_votes_and_edits_are_told_to_the_next_person(kit):
    run = kit.run(refunds(required=3), case())
    run.approve(by="ana", comment="Fine.")
    assert [(vote["by"], vote["comment"]) for vote in open_request(run).document["votes"]] == [("ana", "Fine.")]
    run.approve(by="ben", comment="Less.", value=EDITED)
    document = open_request(run).document
    assert [(vote["by"], vote["comment"]) for vote in document["votes"]] == [("ben", "Less.")]
    (edit,) = document["edits"]
    assert (edit["by"], [change["path"] for change in edit["changes"]]) == ("ben", [["amount"], ["method"]])
    assert document["evidence"]["order"]["number"] == 20417


def test_the_inbox_is_in_deadline_order_whatever_the_reminders(kit):
    nagging = kit.run(refunds("nagging", timeout=9000, remind_every=10), case())
    endless = kit.run(refunds("endless", timeout=None, remind_every=5), case())
    urgent = kit.run(refunds("urgent", timeout=600), case())
    assert [one.run_id for one in kit.client.inbox()] == [urgent.id, nagging.id, endless.id]
    assert [one.run_id for one in kit.client.inbox(by="ana", limit=1)] == [urgent.id]


def test_a_request_that_one_has_approved_comes_last_for_them_alone(kit):
    voted, other = kit.run(refunds("two", required=2, timeout=60), case()), kit.run(refunds(), case())
    voted.approve(by="ana")
    assert [one.run_id for one in kit.client.inbox(by="ana")] == [other.id, voted.id]
    assert [one.run_id for one in kit.client.inbox(by="ana", limit=1)] == [other.id]
    assert [one.run_id for one in kit.client.inbox(by="ben")] == [voted.id, other.id]


def test_a_question_can_be_declined(kit):
    run = kit.run(lookup, case())
    run.decline(by="ana", comment="Not my customer.")
    assert (run.reason, run.state()["error"]["message"]) == ("rejected", "ana declined 'account': Not my customer.")

    async def decline():
        async with AsyncClient(kit.database_url) as client:
            (question,) = await client.inbox()
            await question.decline(by="ben")
            return question.evidence, (await client.approval_outcome(question.id))["status"]

    kit.run(lookup, case())
    assert asyncio.run(decline()) == ({}, "rejected")


def outcome(kit, request):
    found = kit.client.approval_outcome(request.id)
    return found["status"], [(one["kind"], one["by"]) for one in found["responses"]], found["open_id"]


def test_an_old_id_says_what_became_of_its_subject_and_leads_on(kit):
    run = kit.run(refunds(required=2), case())
    first = open_request(run)
    run.approve(by="ana")
    assert outcome(kit, first) == ("open", [("approved", "ana")], first.id)
    run.approve(by="ben", value=EDITED)
    edited = open_request(run)
    assert outcome(kit, first) == ("replaced", [("approved", "ana"), ("edited", "ben")], edited.id)
    run.reject(by="cleo")
    assert outcome(kit, edited) == ("rejected", [("approved", "ben"), ("rejected", "cleo")], open_request(run).id)
    last = open_request(run)
    run.cancel()
    assert outcome(kit, last) == ("withdrawn", [], None)
    with pytest.raises(NotFound):
        kit.client.approval_outcome(f"{run.id}.1")


def test_the_outcome_follows_a_value_through_its_check(kit, monkeypatch):
    request = open_request(kit.run(values.payment, {"amount": 5}))
    monkeypatch.setattr(kit.client.session.verdicts, "stand_in", None)
    request.approve(by="ana", value={**request.subject, "amount": 13})
    assert outcome(kit, request) == ("checking", [("offered", "ana")], None)
    kit.drain()
    assert outcome(kit, request) == ("open", [("offered", "ana"), ("refused", "ana")], request.id)
    question = open_request(run := kit.run(lookup, case()))
    run.answer(7, by="ben")
    assert outcome(kit, question) == ("answered", [("answered", "ben")], None)


def test_changes_are_empty_exactly_if_the_values_are_the_same():
    def value(rng, depth=0):
        kinds = [lambda: rng.choice([None, True, 1, 0, False, "a", ""])]
        kinds += [lambda: [value(rng, depth + 1) for _ in range(rng.randrange(3))]] * (depth < 3)
        kinds += [lambda: {key: value(rng, depth + 1) for key in rng.sample("ab", rng.randrange(3))}] * (depth < 3)
        return rng.choice(kinds)()

    rng = random.Random(15)
    for _ in range(2000):
        before, after = value(rng), value(rng)
        same = json.dumps(before, sort_keys=True) == json.dumps(after, sort_keys=True)
        assert (changes.between(before, after) == []) == same
        assert changes.between(before, before) == []


def test_an_item_put_into_a_long_list_is_one_change():
    items = list(range(50_000))
    assert changes.between(items, [*items[:7], "new", *items[7:]]) == [{"path": [7], "after": "new"}]
    assert changes.between(items, items[::-1]) == [{"path": [], "before": items, "after": items[::-1]}]


def test_a_deploy_may_add_or_remove_the_evidence_of_an_open_request(kit):
    shows, bare = (flow(order, proposed, approval("review", show=show)) for show in ("order.number", None))
    for old, new, evidence in [(shows, bare, {"order.number": 20417}), (bare, shows, {})]:
        run = kit.run(old)
        kit.register(new)
        kit.ledger.transact(run.id, partial(deploys.move, judges=[deploys.Judge(old.graph, new.graph)]))
        assert (run.state()["version"], open_request(run).evidence) == (new.graph.version, evidence)
        run.approve()
        assert run.status() == "completed"


def test_a_fork_and_a_retry_ask_afresh(kit):
    run = kit.run(refunds(required=2), case())
    run.reject(by="ben", comment="No.")
    run.approve(by="ana", value=EDITED)
    forked = open_request(run.fork("review@2")).document
    run.reject(by="ben")
    run.retry()
    for document in (forked, open_request(run).document):
        assert (document["votes"], document["edits"], document["previous"]["comment"]) == ([], [], "No.")
        assert (document["last_round"], document["evidence"]["order"]["number"]) == (True, 20417)
