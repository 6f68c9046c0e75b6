"""Our quicker record of tasks must show just what Flower's own does."""

import itertools
import time

from flower.events import EventsState
from hypothesis import given, settings, strategies as st
from prometheus_client import REGISTRY

from ledgerflow.orchestrator.broker.flower_state import BatchState

ENDINGS = {"task-succeeded": {"result": "ok", "runtime": 0.25}, "task-failed": {"exception": "no"}, "task-revoked": {}}
TASK = st.tuples(st.sampled_from(["a.x", "a.y"]), st.sampled_from([*ENDINGS, *["task-succeeded"] * 5]))
_workers = (f"worker{number}" for number in itertools.count())


def events_of(tasks, worker, now):
    common = {"hostname": worker, "local_received": now, "clock": 1}
    for number, (name, ending) in enumerate(tasks):
        about = {"name": name, "args": f"('run{number}',)", "kwargs": "{}", "retries": 0}
        for step, (type, fields) in enumerate(
            [("task-received", about), ("task-started", {}), (ending, ENDINGS[ending])]
        ):
            yield {**common, "type": type, "uuid": f"id{number}", "timestamp": now + number + step // 2 / 4, **fields}


def shown(state, worker):
    tasks = {id: {**task.as_dict(), "worker": task.worker.hostname == worker} for id, task in state.tasks.items()}
    found = [state.search_engine.search(state.tasks, query).task_ids for query in ("", "state:SUCCESS", "a.y", "run2")]
    metrics = {
        (sample.name, sample.labels["task"], sample.labels.get("type"), sample.labels.get("le")): sample.value
        for metric in REGISTRY.collect()
        for sample in metric.samples
        if sample.labels.get("worker") == worker and not sample.name.endswith("_created")
    }
    return tasks, found, metrics, state.counter[worker], state.task_count, state.event_count, state.task_types()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(tasks=st.lists(TASK, min_size=6), size=st.sampled_from([4, 11, 500]))
def test_batches_give_the_same_tasks_searches_counters_and_metrics(tasks, size):
    theirs, ours, now = EventsState(max_tasks_in_memory=5), BatchState(max_tasks_in_memory=5), time.time()
    for event in events_of(tasks, their_worker := next(_workers), now):
        theirs.event(event)
    events = list(events_of(tasks, our_worker := next(_workers), now))
    for start in range(0, len(events), size):
        ours.take(events[start : start + size])
    assert shown(ours, our_worker) == shown(theirs, their_worker)
