"""Results come out whole and in order, through every interface."""

import asyncio
import csv
import io
import json

import httpx2 as httpx
import pytest
from pydantic import BaseModel, SecretStr, field_validator

import ledgerflow as lf
from ledgerflow.models.queries import results
from tests.support.command import Command
from tests.support.serving import serving

FILE = "Text,order,token\n你好,A-3,hunter2\nfail,A-1,hunter2\n你好,A-3,hunter2\nrefuse,A-2,hunter2\nlast,A-0,hunter2\n"
STATUSES = ["completed", "failed", "completed", "failed", "completed"]


class Ticket(BaseModel):
    order: str = ""
    text: str
    token: SecretStr | None = None

    @field_validator("text")
    @classmethod
    def polite(cls, text):
        if text == "refuse":
            raise ValueError("is not polite")
        return text


class Answer(BaseModel):
    text: str
    sent: dict[str, str]


@lf.step
def answer(text: str, token: SecretStr | None) -> Answer:
    if text == "fail":
        raise lf.Fail("no_answer", "Nothing to say.")
    return Answer(text=text.upper(), sent={"with": f"token {token and token.get_secret_value()}"})


tickets = lf.Workflow("tickets", input=Ticket, steps=[answer])


@pytest.fixture
def start(kit):
    def start(text=FILE, **options):
        batch = kit.client.start_batch(tickets, text.encode(), name="in/march.csv", **options)
        kit.drain()
        return batch

    kit.register(tickets)
    return start


def table(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def test_a_batch_comes_back_in_the_files_order_with_its_columns(kit, start, tmp_path):
    start("text,order,token\nlast,A-0,hunter2\n")  # So the last row has the oldest run.
    batch, out = start(key_column="order"), tmp_path / "out.csv"
    Command(kit.database_url)("results", "--batch", batch.id[-12:], "--out", out)
    rows = table(out.read_bytes())
    assert list(rows[0])[:6] == ["text", "order", "token", "status", "output.text", "output.sent.with"]
    assert [(row["row"], row["status"]) for row in rows] == list(zip("23456", STATUSES, strict=True))
    assert [row["output.text"] for row in rows] == ["你好", "", "你好", "", "LAST"]
    assert [row["reason"] for row in rows if row["status"] == "failed"] == ["no_answer", "invalid_input"]
    assert (rows[1]["error"], rows[3]["text"], rows[0]["run_id"]) == ("Nothing to say.", "refuse", rows[2]["run_id"])
    assert b"hunter2" not in out.read_bytes()


def test_a_file_started_twice_gives_every_row_both_times(kit, start):
    first, second = start(), start("\n".join([FILE.split()[0], *reversed(FILE.split()[1:])]))
    texts = [[one["input"]["text"] for one in kit.client.select(batch=b.id).results()] for b in (first, second)]
    assert texts[0] == texts[1][::-1] == ["你好", "fail", "你好", "refuse", "last"]
    assert [(one["name"], one["started"]) for one in kit.client.batches()] == [("march.csv", 1), ("march.csv", 5)]
    assert [one["row"] for one in kit.client.select(batch=first.id, status="failed").results()] == [3, 5]


def test_a_row_whose_run_is_gone_keeps_its_place_until_all_are_gone(kit, start):
    batch = start()
    kit.client.ops.erase(batch.rows[1].run.id)
    assert [one["status"] for one in kit.client.select(batch=batch.id).results()][1] == "deleted"
    assert kit.client.batch(batch.id)["statuses"] == {"completed": 3, "failed": 1, "deleted": 1}
    kit.client.session.db.skew += 60
    kit.client.ops.prune(0)
    assert kit.client.batches() == kit.client.session.db.query("SELECT FROM ledgerflow.batch_rows") == []


def test_any_selection_comes_oldest_first_however_it_is_paged(kit, monkeypatch):
    texts = ["a" * 3 * 2**20] * 2 + list("bcdefgh")
    for text in texts:
        kit.run(tickets, {"text": text})
    sizes, query = [], kit.client.session.db.query

    def measured(*args):
        sizes.append(len(repr(rows := query(*args))))
        return rows

    monkeypatch.setattr(kit.client.session.db, "query", measured)
    monkeypatch.setattr(results, "RUNS_AT_ONCE", 3)
    assert [one["input"]["text"] for one in kit.client.select(workflow="tickets").results()] == texts
    assert max(sizes) < 7 * 2**20  # The two large runs were not read together.


def test_the_async_client_and_standard_output_give_the_same(kit, start, tmp_path):
    async def through_asyncio():
        async with lf.AsyncClient(kit.database_url, check_timeout=0) as client:
            batch = await client.start_batch("tickets", path)
            assert await batch.rows[0].run.status() == "pending"
            selection = client.select(batch=batch.id)
            return batch.id, await selection.save_results(out), [one async for one in selection.results()]

    path, out = tmp_path / "in.csv", tmp_path / "out.jsonl"
    path.write_text(FILE)
    id, count, found = asyncio.run(through_asyncio())
    printed = Command(kit.database_url)("results", "--batch", id).stdout
    assert (count, printed) == (5, out.read_text())
    assert list(map(json.loads, printed.splitlines())) == found


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--out", "old.xls"], "csv, xlsx or jsonl"),
        (["--out", "no/folder.csv"], "Cannot write"),
        (["--out", "old.csv", "--workflow", "tikets"], "Did you mean 'tickets'"),
        (["--out", "old.csv", "--batch", "0123456789ab"], "There is no batch"),
    ],
)
def test_a_mistake_is_explained_and_leaves_an_earlier_file_alone(kit, start, tmp_path, monkeypatch, args, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.csv").write_text("old")
    assert said in Command(kit.database_url)("results", *args, code=None).stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("old.csv", "old")]


def test_a_file_goes_in_and_comes_out_over_http_for_its_own_tenant(kit, start):
    def caller(tenant):
        token = kit.client.tokens.create(tenant, roles=["view", "start"], tenants=[tenant])
        return httpx.Client(base_url=f"{url}/api", headers={"Authorization": f"Bearer {token}"}, verify=False)

    def upload(api, text, **query):
        return api.post("/workflows/tickets/batches", params={"filename": "三月.csv", **query}, content=text.encode())

    with serving(kit.client) as url, caller("acme") as acme, caller("globex") as globex:
        assert "Line 2 of 三月.csv" in upload(acme, "text,order\n,b").json()["error"]["message"]
        batch = upload(acme, f"March\n{FILE}").json()
        kit.drain()
        assert (batch["rows"], len(batch["notes"]), [one["row"] for one in batch["refused"]]) == (5, 1, [6])
        assert acme.get(f"/batches/{batch['id']}").json()["statuses"] == {"completed": 3, "failed": 2}
        reply = acme.get("/results", params={"batch": batch["id"]})
        assert [row["status"] for row in table(reply.content)] == STATUSES
        assert reply.headers["content-disposition"] == f'attachment; filename="results-{batch["id"][-12:]}.csv"'
        assert [one["name"] for one in acme.get("/batches").json()["batches"]] == ["三月.csv"]

        assert globex.get("/batches").json() == {"batches": []}
        assert globex.get(f"/batches/{batch['id']}").status_code == 404
        assert globex.get("/results", params={"batch": batch["id"], "format": "jsonl"}).content == b""
        assert upload(globex, FILE).status_code == 409  # Its rows' keys are those of runs that it may not see.
        assert upload(globex, FILE, key="globex").json()["started"] == 5
