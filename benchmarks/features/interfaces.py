"""Times each daily operation through Python, the CLI and HTTP, at a usual size and at ten times that."""

import json
import random
import statistics
import subprocess
import sys

import httpx2

from benchmarks.features.fleet import check, fleet, show, timed, until
from ledgerflow.stack import free_port

SIZES = (200, 2000)  # Rows in a run's input, each of which becomes a node; also the runs in a batch.
REPEATS = 3
WORDS = ["refund", "订单", "Überweisung", "invoice", '"quoted"', "line\nbreak", "退款", "🙂"]


def document(size, seed):
    words = random.Random(seed)
    text = lambda count: " ".join(words.choices(WORDS, k=count))  # noqa: E731
    return {"text": text(20 * size), "rows": [{"title": text(6), "owner": text(1)} for _ in range(size)]}


class Python:
    def __init__(self, client):
        self.client = client

    def start(self, input):
        return self.client.start("review", input).id

    def batch(self, inputs):
        self.client.start_many("patient", inputs)

    def show(self, id):
        self.client.run(id).state()

    def events(self, id):
        self.client.run(id).events()

    def runs(self):
        self.client.runs()

    def inbox(self):
        self.client.inbox()

    def stats(self):
        self.client.stats("review")

    def approve(self, id):
        self.client.run(id).approvals()[0].approve()

    def signal(self, id):
        self.client.run(id).signal("go")

    def fork(self, id):
        self.client.run(id).fork("publish")

    def rollback(self, id):
        self.client.run(id).rollback()

    def cancel(self, id):
        self.client.run(id).cancel()


class Cli:
    def __init__(self, stack):
        self.stack = stack
        for name in ("show", "runs", "inbox", "approve", "rollback", "cancel"):
            setattr(self, name, lambda *args, name=name: self.call(name, *args))

    def call(self, *args):
        done = subprocess.run([sys.executable, "-m", "ledgerflow", *args], env=self.stack.env, capture_output=True)
        check(not done.stderr.startswith((b"Error", b"Usage", b"Traceback")), f"{args}: {done.stderr[:300]}")
        return done.stdout

    def start(self, input):
        (path := self.stack.folder / "input.json").write_text(json.dumps(input))
        return json.loads(self.call("start", "review", "--input", path, "--json"))["id"]

    def batch(self, inputs):
        (path := self.stack.folder / "batch.jsonl").write_text("\n".join(map(json.dumps, inputs)))
        self.call("start", "patient", "--input", path)

    def events(self, id):
        self.call("show", id, "--events")

    def stats(self):
        self.call("stats", "review")

    def signal(self, id):
        self.call("signal", id, "go")

    def fork(self, id):
        self.call("fork", id, "publish", "--yes")


class Http:
    def __init__(self, engine):
        port, token = free_port(), engine.client.tokens.create("bench", roles=["admin"])
        engine.stack.spawn("serve", "--port", str(port))
        headers = {"Authorization": f"Bearer {token}"}
        self.http = httpx2.Client(base_url=f"http://127.0.0.1:{port}/api", headers=headers, timeout=60, trust_env=False)
        until(self.is_up)
        self.show = lambda id: self.call(f"runs/{id}")
        self.events = lambda id: self.call(f"runs/{id}/events")
        self.runs, self.inbox = lambda: self.call("runs"), lambda: self.call("inbox")
        self.stats = lambda: self.call("workflows/review/stats")
        self.start = lambda input: self.call("runs", {"workflow": "review", "input": input})["id"]
        self.signal = lambda id: self.call(f"runs/{id}/signal", {"name": "go"})
        self.fork = lambda id: self.call(f"runs/{id}/fork", {"path": "publish"})
        self.rollback = lambda id: self.call(f"runs/{id}/rollback", {})
        self.cancel = lambda id: self.call(f"runs/{id}/cancel", {})

    def is_up(self):
        try:
            return self.call("runs")
        except httpx2.TransportError:
            return False

    def call(self, path, body=None):
        return self.http.request("GET" if body is None else "POST", path, json=body).raise_for_status().json()

    def batch(self, inputs):
        self.call("runs/batch", {"workflow": "patient", "runs": [{"input": input} for input in inputs]})

    def approve(self, id):
        self.call(f"approvals/{self.call(f'runs/{id}/approvals')['approvals'][0]['id']}/approve", {})


def tour(way, client, size, seed):
    """Yields each operation's name and time, waiting between them so that the workers are quiet."""

    def quiet():
        until(lambda: not any(client.runs(status=status, limit=1).runs for status in ("pending", "running")))

    def step(name, *args):
        quiet()
        seconds, result = timed(lambda: getattr(way, name)(*args))
        times[name] = seconds
        return result

    times, input = {}, document(size, seed)
    id = step("start", input)
    for name in ("show", "events"):
        step(name, id)
    for name in ("runs", "inbox", "stats"):
        step(name)
    for name in ("approve", "signal"):
        step(name, id)
    check(client.run(id).result() == sum(len(row["title"]) for row in input["rows"]), "the review's result")
    for name in ("fork", "rollback"):
        step(name, id)
    step("cancel", client.start("review", input).id)
    step("batch", [{"size": seed * 10**6 + i} for i in range(size)])
    return times


def main():
    with fleet(workers=1) as engine:
        ways = {"Python": Python(engine.client), "CLI": Cli(engine.stack), "HTTP": Http(engine)}
        seeds, columns = iter(range(1000)), {}
        for size in SIZES:
            for label, way in ways.items():
                columns[label, size] = [tour(way, engine.client, size, next(seeds)) for _ in range(REPEATS)]
    keys = [(label, size) for label in ways for size in SIZES]
    median = lambda key, name: f"{1000 * statistics.median(times[name] for times in columns[key]):.0f}"  # noqa: E731
    rows = [[name, *(median(key, name) for key in keys)] for name in columns[keys[0]][0]]
    show(["ms", *(f"{label}, {size:,}" for label, size in keys)], rows)


if __name__ == "__main__":
    main()
