"""An agent must set `theme` to dark and leave `port` alone. A grader that it cannot touch checks every round."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ledgerflow import Artifact, Budget, Context, Retry, Workflow, action, agent, finish, guard, loop, step, tool


class Target(BaseModel):
    path: str


class Grade(BaseModel):
    passed: bool
    problems: list[str]


@step
def original(path: str) -> dict[str, Any]:
    """Recorded before the agent starts, so nothing that it writes can change what it is graded against."""
    return dict(json.loads(Path(path).read_bytes()))


@step
def read_config(path: str) -> str:
    """Read the configuration file."""
    return Path(path).read_text("utf-8-sig")


@action(idempotent=True)
def write_config(path: str, content: str) -> str:
    """Replace the whole configuration file with this JSON text."""
    draft = Path(f"{path}.new")
    draft.write_text(content, "utf-8")
    draft.replace(path)
    return "Written."


# `path` is bound, so the model cannot choose a file. With one attempt, a failed request stops the run.
@agent(
    tools=[tool(read_config, bind={"path": "path"}), tool(write_config, bind={"path": "path"})],
    max_turns=4,
    retry=Retry(attempts=1),
)
def repair(grade: Grade | None = None) -> str:
    feedback = f" Your last try failed: {' '.join(grade.problems)}" if grade else ""
    return f'Read the configuration, then write it back with "theme" set to "dark". Leave "port" alone.{feedback}'


@step
def snapshot(path: str, ctx: Context) -> Artifact:
    return ctx.artifacts.put("config.json", Path(path).read_bytes())


@step
def grade(snapshot: Artifact, original: dict[str, Any], ctx: Context) -> Grade:
    """Judges the file, never what the agent says about it."""
    try:
        config = json.loads(ctx.artifacts.get(snapshot))
    except ValueError:
        config = None
    if not isinstance(config, dict):
        return Grade(passed=False, problems=[f"The file is not a JSON object. It was {json.dumps(original)}."])
    wanted = {**original, "theme": "dark"}
    problems = [f"{key} must be {json.dumps(value)}." for key, value in wanted.items() if config.get(key) != value]
    problems += [f"{key} must not be added." for key in config if key not in wanted]
    return Grade(passed=not problems, problems=problems)


config_repair = Workflow(
    "config_repair",
    input=Target,
    steps=[
        original,
        # `always` grades the file even if the agent was stopped. Its failure still ends the run.
        loop("rounds", do=[guard("round", do=[repair], always=[snapshot, grade])], until="grade.passed", max_rounds=3),
        finish("repaired", output="grade"),
    ],
    budget=Budget(requests=9),
)

if __name__ == "__main__":
    from examples import runner, scripted

    with runner.example("config_repair", scripted.config_repair) as example:
        file = example.folder / "config.json"
        file.write_text('{"theme": "light", "port": 8080}')
        example.run(config_repair, {"path": str(file)})
        print(f"\nThe file now holds {file.read_text('utf-8')!a}")
