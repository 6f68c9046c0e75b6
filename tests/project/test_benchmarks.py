import pytest

from benchmarks.cases import GROUPS, HISTORY, cases
from benchmarks.report import report
from benchmarks.sample import ENGINES
from benchmarks.workloads import Workloads


def row(samples, label):
    (line,) = [line for line in report(samples, ENGINES[:3], 3).splitlines() if label in line]
    return [cell.strip() for cell in line.split("|")[2:-1]]


def rates(*values):
    return [{"steps_per_s": value, "worker_mb": 50} for value in values]


def test_medians_are_compared_with_the_best_peer():
    samples = {
        ("ledgerflow", "chain", ""): rates(100, 1900, 9000),
        ("absurd", "chain", ""): rates(1000),
        ("dbos", "chain", ""): rates(500),
        ("ledgerflow", "fanout", ""): [{"seconds": 2}],
        ("absurd", "fanout", ""): [{"seconds": 30}],
        ("dbos", "fanout", ""): [{"seconds": 11, "foreign_cpu_percent": 40}],
        ("ledgerflow", "chain", HISTORY): rates(950),
    }
    assert row(samples, "| `chain`: steps a second | 1,900 | 1,000")[3:] == ["1.90x", "2x", "**missed**"]
    assert row(samples, "`fanout`") == ["2.00", "30.0", "11.0 †", "5.50x", "5x", "met"]
    assert row(samples, "runs | `chain`: steps")[3:] == ["2.00x", "at most 1.2x", "**missed**"]


def test_a_failed_peer_gives_no_ratio():
    samples = {
        ("ledgerflow", "chain", ""): rates(3000),
        ("absurd", "chain", ""): [*rates(1000), {"error": "out of time"}],
        ("dbos", "chain", ""): rates(500),
    }
    assert row(samples, "`chain`") == ["3,000", "failed", "500", "", "2x", ""]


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
