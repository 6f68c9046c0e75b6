"""A workflow whose budget runs out before its second model call."""

from ledgerflow import Budget, Workflow, llm


@llm
def outline() -> str:
    return "Write an outline."


@llm
def story(outline: str) -> str:
    return f"Write the story of {outline}"


writing = Workflow("writing", steps=[outline, story], budget=Budget(requests=1))
