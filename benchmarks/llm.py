"""The two model workloads, and the peers' calls to the openai package.

meeting: notes -> Minutes -> Tasks -> an export step, which counts the tasks.
agent:   four turns that each call a tool, and a fifth that answers with the sum of the tool's results.

Peers record each model call and each tool call as a step. They share one client a process and build their schemas
once, which costs less than the package's `parse`.
"""

import functools
import json
from typing import Literal

from pydantic import BaseModel

MODEL = "bench"
TURNS = 5
TASKS = 3
NOTES = "Ana will send the revised budget by Friday. Ben books the venue. Chen drafts the launch plan.\n" * 20
QUESTION = "How many parcels are in orders 1 to 4?"


class Minutes(BaseModel):
    attendees: list[str]
    decisions: list[str]
    todos: list[str]


class Task(BaseModel):
    title: str
    owner: str
    due: str
    priority: Literal["low", "normal", "high"]


class Tasks(BaseModel):
    tasks: list[Task]


class Answer(BaseModel):
    n: int


class Order(BaseModel):
    order: int


def minutes_prompt(notes):
    return f"List the attendees, decisions and to-dos.\n\n{notes}"


def tasks_prompt(todos):
    return "Turn these to-dos into tasks.\n\n" + "\n".join(todos)


def export(tasks):
    return {"n": len(tasks)}


def parcels(order):
    return 10 * order


PARCELS = sum(parcels(order) for order in range(1, TURNS))
TOOL = {"name": "parcels", "description": "Counts an order's parcels.", "parameters": Order.model_json_schema()}


@functools.cache
def _completions(asynchronous):
    import openai  # Only here, so that it adds nothing to a worker's memory in the other workloads.

    return (openai.AsyncOpenAI if asynchronous else openai.OpenAI)().chat.completions


@functools.cache
def _format(output):
    return {"type": "json_schema", "json_schema": {"name": output.__name__, "schema": output.model_json_schema()}}


class Call:
    """One request, and the validated JSON data that a peer records for it."""

    def __init__(self, output, messages, **extra):
        self._output = output
        self._request = {"model": MODEL, "messages": messages, "response_format": _format(output), **extra}

    def send(self):
        return self._read(_completions(False).create(**self._request))

    async def async_send(self):
        return self._read(await _completions(True).create(**self._request))

    def _read(self, completion):
        message = completion.choices[0].message
        if message.tool_calls:
            return message.model_dump(exclude_none=True)
        return self._output.model_validate_json(message.content).model_dump()


def user(text):
    return [{"role": "user", "content": text}]


def minutes(notes):
    return Call(Minutes, user(minutes_prompt(notes)))


def tasks(minutes):
    return Call(Tasks, user(tasks_prompt(minutes["todos"])))


def turn(messages):
    """Gives the Answer, or else a message with "tool_calls"."""
    return Call(Answer, messages, tools=[{"type": "function", "function": TOOL}])


def run_tool(message):
    (call,) = message["tool_calls"]
    order = Order.model_validate_json(call["function"]["arguments"]).order
    return {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(parcels(order))}
