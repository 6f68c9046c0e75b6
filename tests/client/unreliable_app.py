"""A fan-out in which some items fail once."""

from ledgerflow import Context, Fail, step
from tests.apps.outcomes import crawl


@step
def flaky(number: int, ctx: Context) -> int:
    if ctx.attempt == 1 and number % 10 < 2:
        raise Fail("gone" if number == 0 else "busy", "The page did not come.")
    return number


unreliable = crawl(flaky, limit=4)
