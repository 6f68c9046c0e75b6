"""The scripted model. A prompt starts with the run's number, so the endpoint's own log says what each run spent."""

from collections import Counter

from ledgerflow.testing.script import reply, tool_call

BUDGET = 4  # Requests for each run.


def turns_needed(n):
    """One run in five needs more than its budget allows."""
    return BUDGET + 2 if n % 5 == 0 else 1 + n % 3


def answer(request):
    n, *drafts = _numbers(request)
    if not request.tools:
        return reply("final" if drafts[0] + 1 >= turns_needed(n) else "rough", delay=0.1)
    if "refund" in request.tools:
        return reply(_refund_twice(n, sum(message["role"] == "tool" for message in request.messages)), delay=0.1)
    results = [int(message["content"]) for message in request.messages if message["role"] == "tool"]
    if len(results) + 1 < turns_needed(n):
        return reply(tool_call("count_on", number=results[-1] if results else n), delay=0.1)
    return reply(str(results[-1] if results else n), delay=0.1)


def _refund_twice(n, turn):
    """The same call twice, with a turn between them so that the second counts as a new write."""
    return str(n) if turn == 3 else tool_call("count_on" if turn == 1 else "refund", number=n)


def spent(requests):
    return Counter(_numbers(request)[0] for request in requests)


def _numbers(request):
    return [int(word) for word in request.prompt.split()]
