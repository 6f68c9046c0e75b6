"""A prompt chain with gates: outline, write, translate. Code checks each result before the next call builds on it."""

import re
from typing import Annotated

from pydantic import BaseModel, Field

from ledgerflow import Budget, Fail, Workflow, llm, step

NUMBER = re.compile(r"\d+")


class Brief(BaseModel):
    facts: str
    language: str


def no_repeats(points: list[str]) -> bool:
    """A `check=` sees only the output. What it raises goes back to the model, which gets one more try."""
    if len(set(points)) < len(points):
        raise ValueError("A point is repeated.")
    return True


@llm(output=Annotated[list[str], Field(min_length=2, max_length=4)], check=no_repeats, max_tokens=300)
def outline(facts: str) -> str:
    return f"Outline a product announcement in 2 to 4 short points. Use these facts, all of them:\n\n{facts}"


@llm(max_tokens=300)
def announcement(outline: list[str]) -> str:
    return "Write one paragraph, with every number in digits, that announces:\n" + "\n".join(
        f"- {point}" for point in outline
    )


@step
def grounded(announcement: str, facts: str) -> str:
    """A gate that is a step can compare several values. Its `Fail` stops the chain."""
    if wrong := set(NUMBER.findall(announcement)) ^ set(NUMBER.findall(facts)):
        raise Fail("wrong_numbers", f"The announcement invents or leaves out {', '.join(sorted(wrong))}.")
    return announcement


@llm(max_tokens=300)
def translation(grounded: str, language: str) -> str:
    return f"Translate into {language}. Keep numbers as digits, and give only the translation.\n\n{grounded}"


@step
def faithful(translation: str, grounded: str) -> str:
    if set(NUMBER.findall(translation)) != set(NUMBER.findall(grounded)):
        raise Fail("changed_numbers", "The translation's numbers differ from the original's.")
    return translation


announce = Workflow(
    "announce", input=Brief, steps=[outline, announcement, grounded, translation, faithful], budget=Budget(requests=6)
)

SAMPLE = {"facts": "The Trail lamp runs 40 hours on a charge, weighs 85 g and costs 29 euros.", "language": "German"}

if __name__ == "__main__":
    from examples import runner, scripted

    with runner.example("prompt_chain", scripted.prompt_chain) as example:
        example.run(announce, SAMPLE)
