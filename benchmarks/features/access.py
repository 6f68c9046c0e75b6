"""Times what callers who may see only some runs ask for, over HTTP, on a ledger that `million` has filled."""

import statistics
import time

import click
import httpx2 as httpx

from benchmarks.features import million
from ledgerflow import Client
from tests.support.serving import serving

LISTS = ["/api/runs", "/api/runs?status=failed", "/api/runs/count"]
CALLERS = {
    "view": ({"roles": ["view"]}, LISTS),
    "view, one workflow": ({"roles": ["view"], "workflows": ["refunds"]}, LISTS),
    "view, one tenant": ({"roles": ["view"], "tenants": ["tenant-7"]}, LISTS),
    "start, with no run of its own": ({"roles": ["start"]}, LISTS),
    "approve": ({"roles": ["approve"]}, ["/api/inbox", f"/api/artifacts/{'0' * 64}"]),
    "approve, one tenant": ({"roles": ["approve"], "tenants": ["tenant-7"]}, ["/api/inbox"]),
}


@click.command(help=f"{__doc__}\nThe ledger is kept in FOLDER.")
@click.argument("folder")
@click.option("--runs", default=1_000_000, show_default=True)
def main(folder, runs):
    with million.filled(folder, runs) as stack, Client(stack.database_url) as client, serving(client) as url:
        for name, (grant, addresses) in CALLERS.items():
            headers = {"Authorization": f"Bearer {client.tokens.create('newcomer', **grant)}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60) as http:
                for address in addresses:
                    print(f"{name:32}{address[:28]:30}{_median_ms(http, address):8.1f} ms")


def _median_ms(http, address):
    times = []
    for _ in range(15):
        began = time.perf_counter()
        assert http.get(address).status_code in (200, 404)
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


if __name__ == "__main__":
    main()
