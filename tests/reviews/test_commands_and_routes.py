"""Evidence, declining and outcomes, from the command line and over HTTP."""

import json

import httpx

from tests.apps.reviewing import case, lookup, refunds
from tests.support.command import Command
from tests.support.serving import serving


def test_show_prints_the_evidence_and_the_history_and_decline_declines(kit):
    command, run = Command(kit.database_url), kit.run(refunds(), case())
    run.reject(by="ben", comment="Only the \x1b[31mdesk.")
    shown = command("show", run.id).stdout
    for words in ["Evidence: ticket", "rejected by ben: Only the", 'amount: "1539.90" → "1480.00"', "last of 2 rounds"]:
        assert words in shown
    assert "\x1b" not in shown
    assert json.loads(command("show", run.id, "--evidence").stdout) == run.approvals()[0].evidence
    question = kit.run(lookup, case())
    assert "ledgerflow decline" in command("show", question.id).stdout
    command("decline", question.id, "-m", "Not mine")
    assert question.state()["error"]["comment"] == "Not mine"


def test_only_those_who_may_decide_a_request_learn_its_outcome(kit):
    run, question = kit.run(refunds(approvers="ana"), case()), kit.run(lookup, case())
    request, asked = (f"/api/approvals/{one.approvals()[0].id}" for one in (run, question))
    ana, ben = (
        {"Authorization": f"Bearer {kit.client.tokens.create(name, roles=['approve'])}"} for name in ("ana", "ben")
    )
    with serving(kit.client) as url, httpx.Client(base_url=url, timeout=30) as http:
        assert http.get(request, headers=ana).json()["evidence"]["order"]["number"] == 20417
        http.post(f"{request}/approve", headers=ana)
        assert http.get(f"{request}/outcome", headers=ana).json()["status"] == "approved"
        assert http.get(f"{request}/outcome", headers=ben).status_code == 404
        assert http.post(f"{asked}/decline", headers=ben, json={"comment": "No"}).json() == {"id": question.id}
    assert question.reason == "rejected"
