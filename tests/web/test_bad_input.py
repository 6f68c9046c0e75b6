"""Bad requests get a 4xx that names the cause, and a missing database a 503."""

import json

import httpx2 as httpx
import hypothesis
import pytest
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from ledgerflow import Client
from ledgerflow.models.values import payloads
from ledgerflow.web import bodies
from tests.apps import service
from tests.support.serving import serving

JSON = {"Content-Type": "application/json"}


def start(extra):
    return b'{"workflow": "echo", "input": {"extra": %s}}' % extra


BODIES = {
    "cut short": (b'{"workflow": "echo"', 400, "line 1 column 20"),
    "not UTF-8": ('{"workflow": "café"}'.encode("latin-1"), 400, "UTF-8"),
    "empty": (b"", 422, "body: Field required"),
    "a list": (b"[]", 422, "body"),
    "misspelt field": (b'{"workflow": "echo", "inptu": {}}', 422, "inptu"),
    "misspelt input": (b'{"workflow": "echo", "input": {"txet": ""}}', 422, "Did you mean 'text'"),
    "misspelt workflow": (b'{"workflow": "ehco"}', 404, "Did you mean 'echo'"),
    "priority as text": (b'{"workflow": "echo", "priority": "1"}', 422, "priority"),
    "NUL in a name": (rb'{"workflow": "ec\u0000ho"}', 422, "NUL"),
    "NUL in a key": (rb'{"workflow": "echo", "key": "\u0000"}', 422, "NUL"),
    "surrogate in a key": (rb'{"workflow": "echo", "key": "\ud800"}', 422, "unicode"),
    "surrogate as a field": (rb'{"workflow": "echo", "\ud800": 1}', 422, "unicode"),
    "deep": (start(b"[" * 200 + b"]" * 200), 422, "nested"),
    "deeper": (start(b"[" * 900 + b"]" * 900), 422, "nested"),
    "deepest": (start(b"[" * 100_000 + b"]" * 100_000), 422, "nested"),
    "NaN": (start(b"NaN"), 422, "finite"),
    "overflow": (start(b"1e999"), 422, "finite"),
    "endless number": (start(b"9" * 5000), 400, "digits"),
    "large input": (start(b'"%s"' % (b"x" * payloads.MAX_BYTES)), 413, "over the limit"),
}


def test_bad_bodies(api):
    for name, (body, status, cause) in BODIES.items():
        response = api.post("/api/runs", content=body, headers=JSON)
        assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True), (
            name,
            response.text,
        )
    assert api.post("/api/runs", data={"workflow": "echo"}).status_code == 415
    assert api.get("/api/runs").json()["runs"] == []


def test_odd_but_valid_data_is_kept_as_it_was_sent(api):
    extra = {"nul\0": "\0", "half": "\ud800", "big": 10**400, "中文": "😀"}
    started = api.post("/api/runs", content=b"\xef\xbb\xbf" + start(json.dumps(extra).encode()), headers=JSON)
    assert started.status_code == 200, started.text
    assert api.get(f"/api/runs/{started.json()['id']}/input").json()["input"] == {"extra": extra}


def test_an_oversized_body_is_refused_whether_or_not_its_length_is_given(api, caller):
    chunks = [b" " * 2**20] * (bodies.MAX_BYTES // 2**20 + 1)
    for body in (b"".join(chunks), iter(chunks)):
        assert api.post("/api/runs", content=body, headers=JSON).json()["error"]["code"] == "payload_too_large"
    assert caller().post("/api/session", content=chunks[0], headers=JSON).status_code == 413


def test_bad_addresses(kit, api):
    at = f"/api/runs/{kit.run(service.echo).id}"
    expected = {
        "/api/runs/%00": 404,
        "/api/runs?stauts=failed": 422,
        "/api/runs?status=done": 422,
        "/api/runs?cursor=%00": 422,
        "/api/runs?key=%00": 422,
        "/api/runs?since=yesterday": 422,
        "/api/runs?since=0001-01-01T00:00:00&until=9999-12-31T23:59:59-23:00": 200,
        f"{at}?offset={2**63}": 422,
        f"{at}/wait?timeout=nan": 422,
        f"{at}/node?path=shout@99999999999": 404,
        f"{at}/nodes?scope=%00": 200,
        f"{at}/items?path=shout": 404,
        "/api/approvals/%00.1": 404,
        "/api/artifacts/%00": 404,
        "/api/workflows/%00/stats": 404,
        "/api/workflows/echo?version=%00": 404,
        "/static/%00": 404,
    }
    assert {address: api.get(address).status_code for address in expected} == expected


def test_without_a_database_everything_is_503(kit, tmp_path):
    headers = {"Authorization": f"Bearer {kit.client.tokens.create('ana', roles=['view'])}"}
    with (
        Client(f"postgresql:///ledger?host={tmp_path}") as client,
        serving(client) as url,
        httpx.Client(base_url=url, headers=headers) as http,
    ):
        for response in (http.get("/healthz"), http.get("/api/runs")):
            assert (response.status_code, response.json()["error"]["code"]) == (503, "ledger_unavailable")
            assert str(tmp_path) not in response.text


@pytest.mark.parametrize("examples", [4, pytest.param(150, marks=[pytest.mark.slow, pytest.mark.timeout(900)])])
def test_schemathesis_finds_no_server_error(kit, api, url, examples):
    runs = [kit.run(flow) for flow in (service.review, service.question, service.failing, service.payment)]
    ended = kit.run(service.echo)
    real = {
        "run_id": [run.id for run in runs],
        "approval_id": [approval.id for run in runs for approval in run.approvals()],
        "name": ["review"],
        "workflow": ["echo"],
        "path": ["broken", "pay", "shout"],
    }
    schema = schemathesis.openapi.from_dict(api.get("/openapi.json").json())
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
    modes = list(schemathesis.GenerationMode)
    operations = [result.ok() for result in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda one: one.method == "delete"):

        @hypothesis.settings(
            max_examples=examples,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(
            hypothesis.strategies.one_of(operation.as_strategy(generation_mode=mode) for mode in modes),
            hypothesis.strategies.integers(0, 7),
        )
        def call(case, pick):
            # Mostly with names that exist, or nearly every request would end at a 404.
            for part in (case.path_parameters, case.query, case.body) if pick < 7 else ():
                for name in real.keys() & part.keys() if isinstance(part, dict) else ():
                    part[name] = real[name][pick % len(real[name])]
            if case.path.endswith("/stream"):
                case.path_parameters["run_id"] = ended.id
            if case.path.endswith(("/wait", "/result")):
                case.query = {"timeout": 0}
            response = case.call(base_url=url, headers={"Authorization": api.headers["Authorization"]})
            case.validate_response(response, checks=checks)

        call()
