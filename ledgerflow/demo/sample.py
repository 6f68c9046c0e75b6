"""The sample notes, and the scripted replies that stand in for a model. They fit these notes and no others."""

from importlib import resources

NOTES = resources.files("ledgerflow.demo").joinpath("notes.txt").read_text("utf-8").strip()

MINUTES = {
    "attendees": ["Ana", "Ben", "Chen", "Dara"],
    "decisions": ["The launch moves to 17 March.", "The old checkout stays as a fallback for one month."],
    "todos": [
        "Ben fixes the card payment timeouts by 7 March.",
        "Chen runs a load test at three times the usual traffic by 12 March.",
        "Dara writes the announcement for customers by 14 March.",
        "Tidy the old help pages.",
    ],
}
TASKS = [
    {"title": "Fix the card payment timeouts", "owner": "Ben", "due": "2031-03-07", "priority": "high"},
    {"title": "Load-test at three times the traffic", "owner": "Chen", "due": "2031-03-12", "priority": "high"},
    {"title": "Write the customer announcement", "owner": "Dara", "due": "2031-03-14", "priority": "medium"},
    {"title": "Tidy the old help pages", "owner": None, "due": None, "priority": "low"},
]


def reply(prompt: str) -> object:
    """None for a prompt that is not about the sample."""
    if prompt.endswith(NOTES):
        return MINUTES
    return TASKS if all(todo in prompt for todo in MINUTES["todos"]) else None
