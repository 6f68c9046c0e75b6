"""What a notification says. It names workflows and nodes, which are code, and holds nothing that a run was given."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ledgerflow.common import settings
from ledgerflow.models.ledger.rows import split_path
from ledgerflow.models.stores.channels import Notice, Tally

LANGUAGES = ("en", "zh")
MOST_LINES = 10  # Up to this many things each get their own link. More are counted.

_PHRASES = {
    "node.waiting_human": ("{workflow}: {node} needs a decision", "{workflow}：{node} 等待处理"),
    "node.reminded": ("{workflow}: {node} still needs a decision", "{workflow}：{node} 仍在等待处理"),
    "node.unknown": ("{workflow}: the outcome of {node} is unknown", "{workflow}：{node} 的结果未知，需要人工确认"),
    "run.completed": ("{workflow}: a run has completed", "{workflow}：一次运行已完成"),
    "run.failed": ("{workflow}: a run has failed", "{workflow}：一次运行失败"),
    "requests": ("Requests that need a decision: {number:,}", "等待处理的请求：{number:,} 个"),
    "needs_person": ("Actions with an unknown outcome: {number:,}", "结果未知的动作：{number:,} 个"),
    "completed": ("Runs that have completed: {number:,}", "已完成的运行：{number:,} 次"),
    "failed": ("Runs that have failed: {number:,}", "失败的运行：{number:,} 次"),
    "others": ("other workflows", "其他工作流"),
    "run": ("Run {run_id}", "运行 {run_id}"),
    "test": ("A test of the channel {name}", "通知渠道 {name} 的测试消息"),
    "test_body": ("Messages from ledgerflow will arrive here.", "ledgerflow 的通知将发送到这里。"),
}
_LISTS = {
    "requests": "/inbox",
    "needs_person": "/inbox",
    "failed": "/runs?status=failed",
    "completed": "/runs?status=completed",
}


class Message(NamedTuple):
    title: str
    body: str


def link(run_id: str, subject: int | None) -> str | None:
    """To the page of the request that has this subject, or else to the run's."""
    return _page(f"/runs/{run_id}" if subject is None else f"/approvals/{run_id}.{subject}")


def listing(notices: Sequence[Notice], tallies: Sequence[Tally], language: str) -> Message:
    """A line and a link for each."""
    entries = [
        (
            _say(one.event, language, workflow=one.workflow, node=split_path(one.path or "")[0].rpartition("/")[2]),
            link(one.run_id, one.subject) or _say("run", language, run_id=one.run_id),
        )
        for one in notices
    ]
    body = "\n\n".join("\n".join(entry) for entry in entries)
    return Message(entries[0][0] if len(entries) == 1 else digest(tallies, language).title, body)


def digest(tallies: Sequence[Tally], language: str) -> Message:
    """How many there are of each kind, by workflow, with a link to their list."""
    headings, sections = [], []
    for kind, path in _LISTS.items():
        counts = Counter({t.workflow: t.number for t in tallies if ("requests" if t.is_request else t.topic) == kind})
        if not counts:
            continue
        largest = counts.most_common(MOST_LINES)
        if rest := counts.total() - sum(number for _, number in largest):
            largest.append((_say("others", language), rest))
        headings.append(_say(kind, language, number=counts.total()))
        lines = [headings[-1], *(f"- {workflow}: {number:,}" for workflow, number in largest), _page(path)]
        sections.append("\n".join(filter(None, lines)))
    return Message(" · ".join(headings), "\n\n".join(sections))


def trial(name: str, language: str) -> Message:
    body = filter(None, [_say("test_body", language), _page("/inbox")])
    return Message(_say("test", language, name=name), "\n".join(body))


def _page(path: str) -> str | None:
    base = settings.public_url()
    return base and base + path


def _say(phrase: str, language: str, **values: object) -> str:
    return _PHRASES[phrase][LANGUAGES.index(language)].format(**values)
