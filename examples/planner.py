"""A planner that fans work out: a model splits a guide into sections, each is written alone, and the whole is checked.

A failed check goes back to the planner, once.
"""

from typing import Annotated

from pydantic import BaseModel, Field

from ledgerflow import Budget, Workflow, each, llm, loop, step


class Request(BaseModel):
    topic: str
    must_mention: list[str]


class Section(BaseModel):
    title: str
    brief: str


class Check(BaseModel):
    missing: list[str]


# The type bounds the fan-out, whatever the model would like.
@llm(output=Annotated[list[Section], Field(min_length=2, max_length=5)])
def plan(topic: str, must_mention: list[str], check: Check | None = None) -> str:
    feedback = f"\nThe last version left out: {', '.join(check.missing)}. Name these in a brief." if check else ""
    return f"Plan a short guide on {topic}, in 2 to 5 sections. It must mention: {', '.join(must_mention)}.{feedback}"


@llm(max_tokens=400)
def write(topic: str, section: Section) -> str:
    return f"Write two or three sentences for a guide on {topic}.\nSection: {section.title}\nBrief: {section.brief}"


@step
def merged(plan: list[Section], texts: list[str]) -> str:
    return "\n\n".join(f"## {section.title}\n{text}" for section, text in zip(plan, texts, strict=True))


@step
def check(merged: str, must_mention: list[str]) -> Check:
    return Check(missing=[term for term in must_mention if term.casefold() not in merged.casefold()])


@step
def guide(topic: str, merged: str) -> str:
    return f"# A guide to {topic}\n\n{merged}"


write_guide = Workflow(
    "write_guide",
    input=Request,
    steps=[
        loop(
            "drafts",
            do=[plan, each("texts", over="plan", item="section", do=[write]), merged, check],
            until=lambda check: not check.missing,
            max_rounds=2,
        ),
        guide,
    ],
    budget=Budget(requests=16),
)

SAMPLE = {"topic": "database backups", "must_mention": ["schedule", "off-site", "restore"]}

if __name__ == "__main__":
    from examples import runner, scripted

    with runner.example("planner", scripted.planner) as example:
        example.run(write_guide, SAMPLE)
