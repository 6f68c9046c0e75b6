"""What the statistics must say, counted one run at a time from the runs' own records."""

import math
from collections import Counter, defaultdict
from datetime import datetime

import pytest

ENDED = ("completed", "failed", "cancelled")
BY_PEOPLE = ("approved", "edited", "rejected", "answered")


def seconds(start, end):
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def check_times(figures, times, prefix=""):
    for percent in (50, 95):
        wanted = sorted(times)[math.ceil(len(times) * percent / 100) - 1] if times else None
        assert figures[f"{prefix}p{percent}"] == (
            wanted if wanted is None else pytest.approx(wanted, rel=0.03, abs=0.005)
        )


def check_runs(figures, records):
    ended = [record for record in records if record["status"] in ENDED]
    completed = [record for record in ended if record["status"] == "completed"]
    assert (figures["runs"], figures["statuses"]) == (len(records), Counter(one["status"] for one in records))
    assert figures["completion_rate"] == (len(completed) / len(ended) if ended else None)
    check_times(figures, [seconds(one["created_at"], one["ended_at"]) for one in completed])
    for measure, amount in figures["spent"].items():
        assert amount == pytest.approx(sum(one["spent"][measure] for one in records))
    cost = sum(one["spent"]["cost"] for one in ended)
    assert figures["cost_per_run"] == pytest.approx(cost / len(ended) if ended else None)


def outcome(node, events, record, spec):
    """The branch that a row took or the word that it got, by its events since it was last retried."""
    retried = max((event["seq"] for event in events if event["type"] == "node.retried"), default=0)
    latest = {event["type"]: event for event in events if event["seq"] > retried}
    if node["kind"] in ("route", "first"):
        return node["details"].get("case")
    if node["kind"] == "guard" and "fallback" in spec.lists:
        if "guard.failed" in latest:
            return "fallback" if latest["guard.failed"]["data"]["caught"] else None
        was_stopped = node["status"] == "cancelled" and record["status"] in ("cancelling", "cancelled")
        cleans_up = any(one["spec"] in spec.lists.get("always", ()) for one in record["children"][node["path"]])
        return "do" if not was_stopped and (node["ended_at"] or cleans_up) else None
    if node["kind"] in ("approval", "ask"):
        for word in ("rejected", "timed_out"):
            if f"approval.{word}" in latest:
                return word
        if node["status"] != "succeeded":
            return "waiting" if node["status"] == "waiting_human" else None
        if "node.waiting_human" not in latest:
            return "automatic"
        return "answered" if node["kind"] == "ask" else "edited" if "approval.edited" in latest else "approved"
    return None


def check(stats, runs, identity):
    """`identity(version, spec)` is the same for a node in every version that has it."""
    records = [run.record() | {"graph": run.graph()} for run in runs]
    statuses, outcomes = defaultdict(Counter), defaultdict(Counter)
    times, decisions = defaultdict(list), defaultdict(list)
    for record in records:
        by_path, record["children"] = defaultdict(list), defaultdict(list)
        for event in record["events"]:
            by_path[event["path"]].append(event)
        for node in record["nodes"]:
            record["children"][node["parent"]].append(node)
        for node in record["nodes"]:
            events = by_path[node["path"]]
            if node["status"] == "skipped" or any(event["data"].get("reused") for event in events):
                continue
            who = identity(record["version"], node["spec"])
            word = outcome(node, events, record, record["graph"].specs[node["spec"]])
            statuses[who][node["status"]] += 1
            outcomes[who].update([word] if word else [])
            if node["status"] == "succeeded" and node["started_at"]:
                times[who].append(seconds(node["started_at"], node["ended_at"]))
            if node["kind"] in ("approval", "ask") and word in BY_PEOPLE:
                decisions[who].append(seconds(node["started_at"], node["ended_at"]))

    check_runs(stats, records)
    check_times(stats, [time for some in decisions.values() for time in some], "decision_")
    assert sum(step["runs"] for step in stats["trend"]) == len(records)
    for step in stats["trend"]:
        check_runs(step, [one for one in records if 0 <= seconds(step["start"], one["created_at"]) < stats["step"]])
    for node in stats["nodes"]:
        counts = statuses[who := identity(stats["version"], node["spec"])]
        found = [node[name] for name in ("count", "succeeded", "failed")]
        assert found == [counts.total(), counts["succeeded"], counts["failed"]], node
        check_times(node, times[who])
        branches = [branch for branch in stats["branches"] if branch["spec"] == node["spec"]]
        taken = Counter({word: n for word, n in outcomes[who].items() if word not in ("waiting", "automatic")})
        if node["kind"] != "ask":
            assert {one["case"]: one["hits"] for one in branches if one["hits"]} == taken, node
            assert all(one["rate"] == (one["hits"] / taken.total() if taken else None) for one in branches)
    for people in stats["people"]:
        who = identity(stats["version"], people["spec"])
        words = (*BY_PEOPLE, "timed_out", "waiting", "automatic")
        assert {word: people[word] for word in words if people[word]} == outcomes[who]
        check_times(people, decisions[who])
