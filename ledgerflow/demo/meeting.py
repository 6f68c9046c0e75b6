"""Meeting notes become minutes, then tasks, which a person reviews before they are exported."""

import csv
import unicodedata
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ledgerflow import Approved, Budget, Context, Rejected, Workflow, action, approval, back_to, llm

# Bounds keep a small model from rambling until it runs out of tokens.
Name = Annotated[str, Field(max_length=40)]
Sentence = Annotated[str, Field(max_length=160)]


class Notes(BaseModel):
    notes: str = Field(min_length=1, description="The notes or the transcript of a meeting.")


class Minutes(BaseModel):
    attendees: list[Name] = Field(max_length=20)
    decisions: list[Sentence] = Field(max_length=12)
    todos: list[Sentence] = Field(max_length=20)


class Task(BaseModel):
    title: Sentence
    owner: Name | None
    due: Name | None = Field(description="YYYY-MM-DD where the date is known, otherwise as it was said.")
    priority: Literal["high", "medium", "low"]


class Receipt(BaseModel):
    file: str
    tasks: int


SYSTEM = "You take minutes. Write in the language of the notes, and state only what they say."
MODEL_TIMEOUT = timedelta(minutes=10)  # A model on a laptop is slow.


@llm(output=Minutes, system=SYSTEM, timeout=MODEL_TIMEOUT)
def minutes(notes: str) -> str:
    """Extract who came, what was decided and what is to be done."""
    return f"List the attendees, decisions and to-dos, with each to-do's owner and date.\n\n{notes}"


@llm(output=Annotated[list[Task], Field(max_length=20)], system=SYSTEM, timeout=MODEL_TIMEOUT)
def tasks(minutes: Minutes, review: Rejected[list[Task]] | None = None) -> str:
    """Split the to-dos into tasks, each with an owner, a due date and a priority."""
    prompt = f"Make one task of each to-do. Use null where no owner or date was given.\n\n{minutes.model_dump_json()}"
    if review:
        draft = "\n".join(task.model_dump_json() for task in review.value)
        prompt += f"\n\nThe reviewer rejected this draft:\n{draft}\n\nTheir comment: {review.comment}"
    return prompt


review = approval(
    "review",
    of="tasks",
    timeout=timedelta(days=2),
    on_reject=back_to("tasks"),
    description="Check the tasks before they are exported.",
)


@action(idempotent=True)
def export(review: Approved[list[Task]], ctx: Context) -> Receipt:
    """Write the approved tasks to a CSV file in the worker's folder."""
    path = Path(f"tasks-{ctx.run_id[-12:]}.csv").resolve()  # One file a run, so a repeat only writes it again.
    with path.open("w", newline="", encoding="utf-8-sig") as file:  # Spreadsheets need the BOM to read UTF-8.
        rows = [[as_text(cell or "") for cell in task.model_dump().values()] for task in review.value]
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([list(Task.model_fields), *rows])
    return Receipt(file=str(path), tasks=len(rows))


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, and a terminal would obey control characters."""
    cell = "".join(" " if unicodedata.category(char) in ("Cc", "Cs") else char for char in cell).strip()
    return f"'{cell}" if unicodedata.normalize("NFKC", cell).startswith(("=", "+", "-", "@")) else cell


meeting = Workflow(
    "meeting",
    input=Notes,
    steps=[minutes, tasks, review, export],
    budget=Budget(requests=12),
    description="Turn meeting notes into reviewed tasks.",
)
