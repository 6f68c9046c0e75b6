"""What waits for a person. Who decides is always the credential's name and groups."""

from typing import Annotated, Any

from fastapi import Query

from ledgerflow.client import Approval, Client, scoping
from ledgerflow.client.run import MAX_PAGE, PAGE
from ledgerflow.client.selection import MAX_LIST
from ledgerflow.models import documents
from ledgerflow.models.stores.tokens import Identity
from ledgerflow.web import access, forms, shapes
from ledgerflow.web.access import Anyone, Approver, Follower, ScopedClient, TheApproval, TheRun
from ledgerflow.web.replies import Json
from ledgerflow.web.routes.acceptance import CHECKING, state_after

router = access.router("approvals", "/api")


_DECIDED: dict[str, Any] = {
    "response_model": documents.State | shapes.Receipt,
    "responses": {202: {**CHECKING[202], "model": shapes.Checking | shapes.Receipt}},
}


def _decided(client: Client, approval: Approval, acceptance: str = "accepted") -> Json:
    """The run's state goes only to a caller who may see the run."""
    if scoping.sees(client.session, approval.run_id):
        return state_after(client.run(approval.run_id), acceptance)
    receipt = {"id": approval.run_id}
    return Json({**receipt, "acceptance": acceptance}, 202) if acceptance == "checking" else Json(receipt)


def _shown(approval: Approval, who: Identity) -> shapes.Approval:
    return {**approval.document, "can_decide": "approve" in who.roles and approval.open_to(who.name, who.groups)}


@router.get("/inbox", response_model=shapes.Inbox)
def get_inbox(who: Anyone, client: ScopedClient, limit: Annotated[int, Query(ge=1, le=MAX_LIST)] = 100) -> Json:
    """What the caller may decide, nearest deadline first. Operators also get what else needs their attention."""
    mine = client.inbox(by=who.name, groups=who.groups, limit=limit) if "approve" in who.roles else []
    operates = "operate" in who.roles
    return Json(
        {
            "approvals": [_shown(approval, who) for approval in mine],
            "unknowns": client.unknowns(limit=limit) if operates else [],
            "set_aside": client.ops.set_aside(limit=limit) if operates else [],
            "refused_starts": client.refused_starts(limit=limit) if operates else [],
        }
    )


@router.get("/runs/{run_id}/approvals", response_model=shapes.Approvals)
def list_approvals(
    who: Follower,
    run: TheRun,
    path: Annotated[forms.NodePath | None, Query()] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = PAGE,
) -> Json:
    """A run's open approvals and questions."""
    return Json({"approvals": [_shown(approval, who) for approval in run.approvals(path=path, limit=limit)]})


@router.get("/approvals/{approval_id}", response_model=shapes.Approval)
def get_approval(who: Anyone, approval: TheApproval) -> Json:
    return Json(_shown(approval, who))


@router.get("/approvals/{approval_id}/outcome", response_model=documents.ApprovalOutcome)
def get_approval_outcome(_: Anyone, client: ScopedClient, approval_id: str) -> Json:
    """What has become of it, open or not. After a lost reply, this says whether a decision was recorded."""
    return Json(client.approval_outcome(approval_id))


@router.post("/approvals/{approval_id}/approve", **_DECIDED)
def approve(who: Approver, client: ScopedClient, approval: TheApproval, form: forms.Approve | None = None) -> Json:
    form = form or forms.Approve()
    edit = {"value": form.value} if "value" in form.model_fields_set else {}
    acceptance = approval.approve(by=who.name, groups=who.groups, comment=form.comment, **edit)
    return _decided(client, approval, acceptance)


@router.post("/approvals/{approval_id}/reject", response_model=documents.State | shapes.Receipt)
def reject(who: Approver, client: ScopedClient, approval: TheApproval, form: forms.Reject | None = None) -> Json:
    approval.reject(by=who.name, groups=who.groups, comment=form.comment if form else "")
    return _decided(client, approval)


@router.post("/approvals/{approval_id}/answer", **_DECIDED)
def answer(who: Approver, client: ScopedClient, approval: TheApproval, form: forms.Answer) -> Json:
    """Answer an `ask`."""
    return _decided(client, approval, approval.answer(form.value, by=who.name, groups=who.groups))


@router.post("/approvals/{approval_id}/decline", response_model=documents.State | shapes.Receipt)
def decline(who: Approver, client: ScopedClient, approval: TheApproval, form: forms.Reject | None = None) -> Json:
    """Decline to answer an `ask`, which then fails with `rejected`."""
    return reject(who, client, approval, form)
