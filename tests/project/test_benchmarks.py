import pytest

from benchmarks.cases import DEPLOYMENTS, GROUPS, HISTORY, USUAL, Case, cases
from benchmarks.report import report
from benchmarks.sample import ENGINES
from benchmarks.workloads import Workloads


def row(samples, label):
    (line,) = [line for line in report(samples, ENGINES, 3).splitlines() if label in line]
    return [cell.strip() for cell in line.split("|")[2:-1]]


def rates(*values):
    return [{"steps_per_s": value, "worker_mb": 50} for value in values]


def test_medians_are_compared_with_the_best_peer():
    samples = {
        Case("ledgerflow", "chain"): rates(100, 1900, 9000),
        Case("absurd", "chain"): rates(1000),
        Case("dbos", "chain"): rates(500),
        Case("ledgerflow", "fanout"): [{"seconds": 2}],
        Case("absurd", "fanout"): [{"seconds": 30}],
        Case("dbos", "fanout"): [{"seconds": 11, "foreign_cpu_percent": 40}],
        Case("ledgerflow", "chain", HISTORY[1]): rates(950),
    }
    assert row(samples, "| `chain`: steps a second | 1,900 | 1,000")[3:] == ["Absurd", "1.90x", "2x", "**missed**"]
    assert row(samples, "`fanout`") == ["2.00", "30.0", "11.0 †", "DBOS", "5.50x", "8x", "**missed**"]
    assert row(samples, "runs | `chain`: steps")[3:] == ["2.00x", "at most 1.2x", "**missed**"]


def test_a_failed_peer_gives_no_ratio():
    samples = {
        Case("ledgerflow", "chain"): rates(3000),
        Case("absurd", "chain"): [*rates(1000), {"error": "out of time"}],
        Case("dbos", "chain"): rates(500),
    }
    assert row(samples, "`chain`") == ["3,000", "failed", "500", "", "", "2x", ""]


def test_a_deployment_is_compared_with_its_own_plain_case_or_with_its_rival():
    busy, large = DEPLOYMENTS["second-worker-busy"], DEPLOYMENTS["large-outputs"]
    samples = {
        Case("ledgerflow", "fanout"): [{"seconds": 1}],
        busy.plain_case(): [{"seconds": 4}],
        busy.case(): [{"seconds": 2}],
        large.plain_case(): rates(3000),
        large.case(): rates(600),
        large.case("restate"): rates(700),
    }
    assert row(samples, "burn")[1:] == ["4.00", "2.00", "0.50x", "at most 0.55x", "met"]
    assert row(samples, "100 KB")[3:] == ["5.00x", "ahead of Restate (700)", "**missed**"]


def test_the_short_run_leaves_out_only_peers():
    short, whole = cases(USUAL, ENGINES, closest=True), cases(USUAL, ENGINES)
    assert {case.engine for case in set(whole) - set(short)} == {"absurd", "dbos", "langgraph"}


def test_every_case_has_options_and_a_workload():
    for case in cases(GROUPS, ENGINES):
        _, workload, *options = case.arguments(tiny=False)
        assert hasattr(Workloads, workload)
        assert options[0].startswith("workers=")


@pytest.mark.parametrize("results", [[{"n": 4}], [None], []])
def test_a_wrong_or_missing_result_fails_the_sample(results):
    class Client:
        def submit(self, flow, args, count):
            return [object()] * count

        def wait(self, handles):
            return results

    with pytest.raises(RuntimeError):
        Workloads(Client()).fanout(width=5)
