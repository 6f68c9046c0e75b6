"""Calls every route with each role and each limit, and finds nothing of a run that is not the caller's."""

import io
import json
import zipfile

import pytest

from ledgerflow.models.stores.tokens import ROLES
from tests.apps import tenants
from tests.web import route_walk
from tests.web.route_walk import STATES, Plan, Target

OPEN = {"get_health", "sign_in", "get_sign_in_options"}
LIMITS = {"all": {}, "workflow": {"workflows": ["shop"]}, "tenant": {"tenants": ["acme"]}}
OWNERS = [{}, {"by": "bob"}, {"tenant": "globex"}, {"workflow": "payroll"}, {"workflow": "payroll", "tenant": "globex"}]
QUICK = [("start", "all"), ("approve", "tenant"), ("admin", "tenant"), ("operate", "workflow")]
CALLERS = [
    pytest.param(role, limit, marks=[] if (role, limit) in QUICK else [pytest.mark.slow])
    for role in ROLES
    for limit in LIMITS
    if limit != "all" or role in ("start", "approve")  # Nothing is outside the reach of the others.
]


@pytest.fixture
def routes(caller):
    found = route_walk.routes(caller().get("/openapi.json").json())
    assert {route.name for route in found if route.is_open} <= OPEN
    return [route for route in found if not route.is_open]


def text_of(reply):
    if not zipfile.is_zipfile(content := io.BytesIO(reply.content)):
        return f"{reply.headers} {reply.text}"
    with zipfile.ZipFile(content) as workbook:
        return " ".join(workbook.read(name).decode() for name in workbook.namelist())


def counts_in(reply):
    """What would give away that other runs exist, without naming them."""
    if "json" not in reply.headers.get("content-type", ""):
        return reply.status_code, text_of(reply).count("\n")
    numbers = []
    json.loads(reply.text, parse_int=numbers.append)
    return reply.status_code, numbers


def test_the_walk_makes_a_valid_request_of_every_route(kit, caller, routes):
    """Or a refusal in the walk would prove nothing."""
    admin, refused = caller("admin", groups=["legal"]), {}
    unchanged = {then: Target(kit, then) for then in STATES}
    for route in routes:
        target = unchanged[route.then] if route.method == "get" else Target(kit, route.then)
        reply = admin.request(**next(route.requests(target)))
        if not reply.is_success:
            refused[route.name] = reply.text
    assert not refused, f"Give these routes an entry in EXAMPLES, in route_walk.py: {refused}"


@pytest.mark.parametrize(("role", "limit"), CALLERS)
def test_no_route_gives_or_changes_anything_of_a_run_out_of_reach(kit, caller, routes, role, limit):
    http = caller(role, groups=["legal"], **LIMITS[limit])

    def in_limits(target):
        return {"all": True, "workflow": target.workflow == "shop", "tenant": target.tenant == "acme"}[limit]

    def sees(target):
        return in_limits(target) and role != "approve" and (role != "start" or target.by == "ana")

    def decides(target):
        return in_limits(target) and role == "approve" and target.then == "waits"

    def overviews():
        lists = [route for route in routes if route.method == "get" and not route.names_a_run]
        asked = [request for route in lists for request in route.requests(own[route.then])]
        return {str(request): counts_in(http.request(**request)) for request in asked}

    kit.register(tenants.shop, tenants.payroll)
    own = {then: Target(kit, then) for then in STATES}
    before = overviews()
    plans = [Plan(then, **owner) for then in STATES for owner in OWNERS]
    hidden = [Target(kit, *plan) for plan in plans if not sees(plan) and not decides(plan)]
    assert overviews() == before
    others = hidden + [Target(kit, *plan) for plan in plans if decides(plan)]
    marks = [mark for target in others for mark in target.private] + [mark for one in hidden for mark in one.shown]
    states = [target.run.state(limit=0) for target in hidden]

    for route in routes:
        for target in (one for one in [*others, *own.values()] if one.then == route.then):
            for request in route.requests(target):
                reply = http.request(**request)
                text, sent = text_of(reply), str(request)
                assert reply.status_code < 500, (route.name, text)
                assert [mark for mark in marks if mark in text and mark not in sent] == [], (route.name, request, text)
                if route.names_a_run and target in hidden:
                    assert reply.status_code in (403, 404), (route.name, request, text)
        if route.method != "get":  # After each, since a later one may undo it.
            assert [target.run.state(limit=0) for target in hidden] == states, route.name
