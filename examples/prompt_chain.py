"""A prompt chain with gates: outline, write, translate. Code checks each result before the next call builds on it."""

import re

from pydantic import BaseModel

from ledgerflow import Budget, Fail, Workflow, llm, step

NUMBER = re.compile(r"\d+")


class Brief(BaseModel):
    facts: str
    language: str


def short_enough(points: list[str]) -> bool:
    """A `check=` sees only the output. What it raises goes back to the model, which gets one more try."""
    if not 2 <= len(points) <= 4:
        raise ValueError(f"Give 2 to 4 points, not {len(points)}.")
    return True


@llm(output=list[str], check=short_enough)
def outline(facts: str) -> str:
    return f"Outline a product announcement in 2 to 4 short points. Use only these facts:\n\n{facts}"


@llm
def announcement(outline: list[str]) -> str:
    return "Write one paragraph, without a list, that announces:\n" + "\n".join(f"- {point}" for point in outline)


@step
def grounded(announcement: str, facts: str) -> str:
    """A gate that is a step can compare several values. Its `Fail` stops the chain."""
    if invented := set(NUMBER.findall(announcement)) - set(NUMBER.findall(facts)):
        raise Fail("invented_numbers", f"The facts do not mention {', '.join(sorted(invented))}.")
    return announcement


@llm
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
