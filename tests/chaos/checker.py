"""Judges how each run ended, by its number and by the records that were kept outside the ledger."""

from collections import Counter, defaultdict

from ledgerflow import NotFound
from ledgerflow.models.rows import ENDED_RUN
from tests.chaos import model

NUMBERS = {
    "branches": lambda n: 5 * (n + 1),
    "fan": lambda n: sum((i + 1) * (n + i) ** 2 for i in range(n % 13)),
    "rounds": lambda n: 8 * (n + 1),
    "reviewed": lambda n: -(n + 1),
    "ignored": None,
    "built": lambda n: 7 * n,
    "charged": lambda n: n + 1,
    "drafted": model.turns_needed,
    "helped": lambda n: n + model.turns_needed(n) - 1,
    "wired": lambda n: n + 1,
}
BUDGETED = ("drafted", "helped")
EFFECTS = {"built": "build", "charged": "charge", "wired": "wire"}


def is_approved(n):
    return n % 4 != 0


def check(client, journal, started, requests):
    """`started` holds each acknowledged start as (n, workflow, run id). Returns (kind, details) for each problem."""
    executions, keys = defaultdict(lambda: defaultdict(list)), defaultdict(set)
    for run_id, path, attempt in journal.read("executions"):
        executions[run_id][path].append(attempt)
    for n, key in journal.read("receipts"):
        keys[n].add(key)
    problems, spent = [], model.spent(requests)
    for n, workflow, run_id in started:
        try:
            state = client.run(run_id).state(limit=0)
        except NotFound:
            found = [("lost run", "")]
        else:
            found = [*_ending(client, n, workflow, state), *_recomputations(state, executions[run_id])]
            if workflow in EFFECTS:
                found += _effects(journal, f"{EFFECTS[workflow]}-{n}", state)
            if spent[n] > model.BUDGET:
                found.append(("overspent budget", f"{spent[n]} requests"))
            if len(keys[n]) > 1:
                found.append(("changed idempotency key", sorted(keys[n])))
        problems += [(kind, f"{workflow} {n} ({run_id}): {details}") for kind, details in found]
    return problems


def _ending(client, n, workflow, state):
    status, reason = state["status"], state["reason"]
    if status not in ENDED_RUN:
        nodes = client.run(state["id"]).state()["nodes"]
        yield "stuck run", [(node["path"], node["status"]) for node in nodes if not node["ended_at"]]
        return
    if workflow == "ignored":
        expected = "approval_timeout"
    elif workflow == "reviewed" and not is_approved(n):
        expected = "rejected"
    elif workflow in BUDGETED and _outruns_its_budget(client.run(state["id"]), n, reason):
        expected = "model_budget_exhausted"
    else:
        expected = NUMBERS[workflow](n)
    got = state["output"]["number"] if status == "completed" else reason
    if got != expected:
        yield "wrong output", f"{got!r}, not {expected!r}. {state.get('error') or ''}"


def _outruns_its_budget(run, n, reason):
    """A request that a fault interrupted is spent too."""
    interrupted = sum(event["type"] == "model.failed" for event in run.events()) if reason else 0
    return model.turns_needed(n) + interrupted > model.BUDGET


def _recomputations(state, executions):
    """No attempt runs twice, and none comes after the one whose result was used."""
    used = state["output"]["sources"] if state["status"] == "completed" else {}
    for path, attempts in executions.items():
        if max(Counter(attempts).values()) > 1 or max(attempts) > used.get(path, max(attempts)):
            yield "result computed again", f"{path} ran as attempts {attempts}, and {used.get(path)} was used"
    for path, attempt in used.items():
        if attempt not in executions.get(path, ()):
            yield "wrong output", f"attempt {attempt} of {path} never ran"


def _effects(journal, book, state):
    count = len(journal.read(book))
    if count > 1:
        yield "repeated action", f"{book} took effect {count} times"
    elif not count and state["status"] == "completed":
        yield "lost action", f"{book} never took effect"
