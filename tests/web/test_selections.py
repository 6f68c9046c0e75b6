import httpx2 as httpx

from tests.support.helpers import fail, flow, node

BROKEN = flow(node("call", fail))


def test_the_query_selects_counts_and_groups(kit, api):
    kit.register(BROKEN)
    ids = [
        api.post("/api/runs", json={"workflow": "flow", "labels": {"n": n, "a": "b=c"}}).json()["id"] for n in (1, 2)
    ]
    kit.drain()
    assert [run["id"] for run in api.get("/api/runs?labels=n=1&label=a=b=c&since=1h").json()["runs"]] == ids[:1]
    assert api.get("/api/runs/count?node=call&reason=broken").json() == {"count": 2}
    assert [(one["count"], one["example"]) for one in api.get("/api/runs/causes").json()["causes"]] == [(2, ids[1])]
    assert api.get(f"/api/runs/{ids[0][-12:]}").json()["labels"] == {"n": "1", "a": "b=c"}
    for wrong in ("labels=n", "labels=n=1&labels=n=2", "node=a&node=b", "reasn=broken", "reason="):
        assert api.post(f"/api/runs/retry?{wrong}").status_code == 422, wrong
    assert api.post("/api/runs/cancel").status_code == 422


def test_a_retry_goes_in_parts_and_can_be_repeated(kit, api):
    for _ in range(5):
        kit.run(BROKEN)

    def retry(**body):
        return api.post("/api/runs/retry?reason=broken", json=body).json()

    plan = retry(dry_run=True)
    first = retry(shown=plan["shown"], limit=3)
    kit.drain()
    second = retry(shown=plan["shown"], limit=3, cursor=first["next_cursor"])
    kit.drain()
    assert (plan["eligible"], first["done"], second["done"], second["next_cursor"]) == (5, 3, 2, None)
    assert retry(shown=plan["shown"])["done"] == 0


def test_a_limited_token_reaches_only_its_own_runs(kit, url):
    ours, theirs = (kit.run(BROKEN, tenant=tenant, labels={"a": "b"}) for tenant in ("acme", "other"))
    token = kit.client.tokens.create("ana", roles=["operate"], tenants=["acme"])
    with httpx.Client(base_url=f"{url}/api", headers={"Authorization": f"Bearer {token}"}, verify=False) as api:
        assert api.get("/runs/count?labels=a=b").json() == {"count": 1}
        assert api.get(f"/runs?search={theirs.id}").json()["runs"] == []
        assert api.get(f"/runs/{theirs.id[-12:]}").status_code == 404
        assert [one["example"] for one in api.get("/runs/causes").json()["causes"]] == [ours.id]
        assert api.post("/runs/retry?tenant=other").json()["done"] == 0
        report = api.post("/runs/retry?workflow=flow").json()
    assert (report["done"], report["refused"], theirs.status()) == (1, 0, "failed")
