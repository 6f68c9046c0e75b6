"""One prompt over many inputs, with voting: three ballots on each comment. One bad item does not stop the rest."""

from typing import Literal

from pydantic import BaseModel

from ledgerflow import Budget, Err, Ok, Vote, Workflow, each, llm, step, vote

Ruling = Literal["publish", "spam", "abuse"]


class Comments(BaseModel):
    comments: list[str]


class Opinion(BaseModel):
    reasoning: str
    ruling: Ruling


@llm(output=Opinion, temperature=1, system="You moderate a shop's comments. Criticism is fine; spam and abuse are not.")
def opinion(comment: str) -> str:
    return f"Rule on this comment:\n\n{comment}"


@step
def report(comments: list[str], rulings: list[Ok[Vote[Opinion]] | Err]) -> dict[str, list[str]]:
    piles: dict[str, list[str]] = {}
    for comment, result in zip(comments, rulings, strict=True):
        piles.setdefault(result.value.value.ruling if result.ok else "for a person", []).append(comment)
    return piles


ruling = vote("ruling", opinion, times=3, key=lambda opinion: opinion.ruling)

moderate = Workflow(
    "moderate",
    input=Comments,
    steps=[each("rulings", over="comments", item="comment", do=ruling, limit=4, on_error="collect"), report],
    budget=Budget(requests=600),
)

SAMPLE = {
    "comments": [
        "The strap broke in a week. Not happy.",
        "CHEAP WATCHES, click my profile!!!",
        "Only a fool buys this. Mine are better, ask me.",
    ]
}

if __name__ == "__main__":
    from examples import runner, scripted

    with runner.example("voting", scripted.voting()) as example:
        example.run(moderate, SAMPLE)
