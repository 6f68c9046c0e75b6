"""What each role and limit does reach. `test_route_walk.py` shows that it reaches nothing else."""

import pytest
from fastapi.routing import iter_route_contexts

from ledgerflow import Artifact, Context, Workflow, approval, ask, back_to, step
from ledgerflow.web import access
from ledgerflow.web.app import create_app
from tests.apps import service, tenants
from tests.web.route_walk import Target


def listed(http, **filters):
    return [run["id"] for run in http.get("/api/runs", params=filters).json()["runs"]]


def test_a_route_that_does_not_say_who_may_call_it_cannot_be_built():
    with pytest.raises(TypeError, match="who may call it"):

        @access.router("new").get("/api/new")
        def careless(client: access.TheClient) -> None: ...


def test_only_these_routes_need_no_credential_or_are_left_out_of_the_walk(kit):
    routes = [one for one in iter_route_contexts(create_app(kit.client).routes) if one.methods]
    unchecked = {
        one.path
        for one in routes
        if not (isinstance(one.original_route, access._ClosedRoute) and one.include_in_schema)
    }
    signing_in = {"/api/session", "/api/sign-in-options", "/signin", "/signin/sso", "/signin/callback"}
    assert unchecked == {"/openapi.json", "/healthz", *signing_in}


def test_start_follows_and_signals_only_the_runs_of_its_name(kit, caller):
    ana, bob, start = caller("start"), caller("start", name="bob"), {"workflow": "patient"}
    hers, his = (http.post("/api/runs", json=start).json()["id"] for http in (ana, bob))
    kit.drain()
    assert (listed(ana), listed(bob), listed(caller("start", "view"))) == ([hers], [his], [his, hers])
    assert listed(caller("start")) == [hers]  # A token that replaces hers.
    signals = [ana.post(f"/api/runs/{id}/signal", json={"name": "go", "payload": "x"}) for id in (hers, his)]
    assert [reply.status_code for reply in signals] == [200, 404]
    kit.drain()
    assert ana.get(f"/api/runs/{hers}/result").json()["output"] == "x"
    assert "event: end" in ana.get(f"/api/runs/{hers}/stream").text
    assert [ana.get(f"/api/runs/{id[-8:]}").status_code for id in (hers, his)] == [200, 404]


def test_a_run_out_of_reach_looks_like_none_at_all(kit, caller):
    run, ana = kit.run(service.echo, by="bob"), caller("start")
    hidden = ana.get(f"/api/runs/{run.id}").json()
    kit.client.ops.erase(run.id)
    assert ana.get(f"/api/runs/{run.id}").json() == hidden


def test_a_key_that_another_caller_used_gives_away_nothing(kit, caller):
    ana, bob = caller("start"), caller("start", name="bob")

    def start(http, text):
        return http.post("/api/runs", json={"workflow": "echo", "input": {"text": text}, "key": "order-1"})

    his = start(bob, "a").json()["id"]
    same, different = start(ana, "a"), start(ana, "b")
    assert (same.status_code, same.json()["error"]["code"], same.json()) == (409, "key_conflict", different.json())
    batch = {"workflow": "echo", "runs": [{"key": "order-2"}, {"key": "order-1", "input": {"text": "a"}}]}
    assert ana.post("/api/runs/batch", json=batch).status_code == 409
    assert (start(bob, "a").json()["id"], listed(ana)) == (his, [])


def test_a_key_that_another_caller_takes_meanwhile_gives_away_nothing(kit, caller, monkeypatch):
    monkeypatch.setattr("ledgerflow.client.scoping.check_keys", lambda *_: kit.start(service.echo, key="k", by="bob"))
    assert caller("start").post("/api/runs", json={"workflow": "echo", "key": "k"}).status_code == 409


def test_approve_sees_its_requests_with_their_evidence_and_no_more(kit, caller):
    target, lee = Target(kit, "waits"), caller("approve", name="lee", groups=["legal"])
    inbox = {one["node"]: one for one in lee.get("/api/inbox").json()["approvals"]}
    assert set(inbox) == {"check", "amount"}
    assert inbox["check"]["evidence"]["invoice"]["digest"] == target.files["invoice"]
    files = [lee.get(f"/api/artifacts/{target.files[name]}").status_code for name in ("invoice", "ledger")]
    assert files == [200, 404]
    board = f"/api/approvals/{target.requests['board']}"
    replies = [lee.get(board), lee.get(f"{board}/outcome"), lee.post(f"{board}/approve")]
    assert [reply.status_code for reply in replies] == [404] * 3
    check = f"/api/approvals/{target.requests['check']}"
    assert lee.post(f"{check}/approve").json() == {"id": target.run.id}
    assert (lee.post(f"{check}/approve").status_code, lee.get(f"{check}/outcome").status_code) == (409, 200)
    assert lee.get(f"/api/artifacts/{target.files['invoice']}").status_code == 404


def test_evidence_that_a_fork_reuses_can_be_opened(kit, caller):
    target = Target(kit, "waits")
    target.run.resolve("pay", output="paid")
    target.run.cancel(wait_for_jobs=False)
    kit.drain()
    target.run.fork("last")
    kit.drain()
    assert caller("approve", groups=["legal"]).get(f"/api/artifacts/{target.files['invoice']}").status_code == 200


def test_naming_a_file_in_a_comment_or_an_edit_opens_none_of_another_tenant(kit, caller):
    theirs, lee = Target(kit, "ends", tenant="globex").files["ledger"], caller("approve", tenants=["acme"])
    steps = [tenants.ledger, approval("check", of="shown", required=3)]
    source = kit.run(Workflow("twice", input=tenants.Order, steps=steps), {}, tenant="acme")
    ours, fork = source.artifacts()[0]["digest"], source.fork("check")
    request = f"/api/approvals/{fork.approvals()[0].id}"
    assert lee.post(f"{request}/approve", json={"value": theirs, "comment": ours}).status_code == 200
    assert [lee.get(f"/api/artifacts/{digest}").status_code for digest in (theirs, ours)] == [404, 404]


def reviewed(kit, *reviews):
    """A run whose reviewers are not meant to get its ledger. Returns it, with its invoice and that ledger."""
    run = kit.run(Workflow("files", input=tenants.Order, steps=[tenants.ledger, tenants.invoice, *reviews]), {})
    return run, run.output("invoice"), run.output("ledger")


def opens(http, *files):
    return [http.get(f"/api/artifacts/{file['digest']}").status_code == 200 for file in files]


def test_a_digest_that_is_edited_in_as_text_opens_nothing(kit, caller):
    run, _, ledger = reviewed(kit, approval("check", of="shown", required=2), approval("again", of="check.value"))
    lee = caller("approve", name="lee")
    reply = lee.post(f"/api/approvals/{run.approvals()[0].id}/approve", json={"value": ledger["digest"]})
    assert (reply.status_code, opens(lee, ledger)) == (200, [False])
    run.approve(by="kim")
    assert (run.approvals()[0].subject, opens(lee, ledger)) == (ledger["digest"], [False])


@pytest.mark.parametrize("verb", ["approve", "answer"])
def test_a_reviewer_cannot_hand_in_a_file_that_they_may_not_open(kit, caller, verb):
    first = approval("check", of="invoice") if verb == "approve" else ask("check", output=Artifact, show=["invoice"])
    run, invoice, ledger = reviewed(kit, first, approval("again", of="check"))
    lee, request = caller("approve"), f"/api/approvals/{run.approvals()[0].id}/{verb}"
    refused = lee.post(request, json={"value": ledger})
    kit.drain()
    assert (opens(lee, ledger), refused.status_code) == ([False], 403)
    assert lee.post(request, json={"value": {**invoice, "name": "renamed.txt"}}).status_code == 200
    kit.drain()
    assert opens(lee, invoice, ledger) == [True, False]


def test_a_file_that_a_colleague_edits_in_is_not_opened_in_this_round_or_the_next(kit, caller):
    run, invoice, ledger = reviewed(kit, approval("check", of="invoice", required=3, on_reject=back_to("invoice")))
    lee = caller("approve", name="lee")
    run.approve(value=ledger, by="kim")
    assert opens(lee, invoice, ledger) == [True, False]
    kept = lee.post(f"/api/approvals/{run.approvals()[0].id}/approve", json={"value": {**ledger, "name": "a.txt"}})
    assert kept.status_code == 200
    run.reject(by="max")
    assert (run.approvals()[0].document["round"], opens(lee, invoice, ledger)) == (2, [True, False])


def test_the_file_of_the_last_round_can_still_be_opened(kit, caller):
    drafts = iter("ab")

    @step
    def draft(ctx: Context) -> Artifact:
        return ctx.artifacts.put("draft.txt", next(drafts))

    run, *_ = reviewed(kit, draft, approval("check", on_reject=back_to("draft")))
    first = run.approvals()[0].subject
    run.reject()
    assert opens(caller("approve"), first, run.approvals()[0].subject) == [True, True]


def test_an_approval_that_asked_nobody_is_no_reviewers_to_see(kit, caller):
    check = approval("check", of="shown", when=lambda: False, approvers=["board"])
    run = kit.run(Workflow("small", input=tenants.Order, steps=[check]), {})
    (subject,) = [event["seq"] for event in run.events() if event["type"] == "node.prepared"]
    replies = [caller(role).get(f"/api/approvals/{run.id}.{subject}/outcome") for role in ("view", "approve")]
    assert [reply.status_code for reply in replies] == [200, 404]


def test_a_tenant_is_matched_whether_it_was_given_or_came_from_the_input(kit, caller):
    owners = [("shop", "acme"), ("payroll", "acme"), ("shop", 42), ("shop", "globex")]
    ids = [Target(kit, "ends", workflow, tenant).run.id for workflow, tenant in owners]
    assert set(listed(caller("view", tenants=["acme", "42"]))) == set(ids[:3])
    assert listed(caller("view", tenants=["acme"], workflows=["payroll"])) == [ids[1]]


def test_a_limited_token_starts_runs_only_within_its_limits(kit, caller):
    kit.register(tenants.shop, tenants.payroll)
    one, two = (caller("start", tenants=names, workflows=["shop", "payroll"]) for names in (["acme"], ["acme", "b"]))
    attempts = [
        (one, {"workflow": "payroll"}, 200),
        (one, {"workflow": "payroll", "tenant": "globex"}, 403),
        (one, {"workflow": "shop", "input": {"customer": "acme"}}, 200),
        (one, {"workflow": "shop", "input": {"customer": "globex"}, "tenant": "acme"}, 403),
        (one, {"workflow": "echo"}, 403),
        (one, {"workflow": "ecko"}, 403),
        (two, {"workflow": "payroll"}, 403),
        (two, {"workflow": "payroll", "tenant": "b"}, 200),
    ]
    assert [http.post("/api/runs", json=body).status_code for http, body, _ in attempts] == [a[2] for a in attempts]
    assert (len(listed(one)), len(listed(two))) == (2, 3)
    assert [one["name"] for one in one.get("/api/workflows").json()["workflows"]] == ["payroll", "shop"]


def test_a_session_keeps_the_limits_of_its_token(kit, caller):
    kit.run(service.echo)
    browser, token = caller(), kit.client.tokens.create("ana", roles=["admin"], workflows=["review"])
    assert browser.post("/api/session", json={"token": token}).json()["workflows"] == ["review"]
    assert (listed(browser), browser.get("/metrics").status_code) == ([], 403)
