"""A chat-completions endpoint that answers at once: `python -m benchmarks.endpoint PORT`.

It speaks bare HTTP, to leave the processor to the engines. A GET returns how many completions it has served.
"""

import asyncio
import contextlib
import json
import re
import sys

import orjson

from benchmarks import llm

TODOS = [f"Finish part {number} of the launch plan" for number in range(llm.TASKS)]
MINUTES = json.dumps({"attendees": ["Ana", "Ben", "Chen"], "decisions": ["Launch in May"], "todos": TODOS})
TASKS = json.dumps({"tasks": [{"title": t, "owner": "Ana", "due": "2027-05-01", "priority": "high"} for t in TODOS]})
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"


def reply_to(request):
    """Each reply depends on the ones before it, so an engine that drops a result gets a wrong answer."""
    messages = request["messages"]
    results = [int(message["content"]) for message in messages if message["role"] == "tool"]
    if len(results) == llm.TURNS - 1:
        return {"content": json.dumps({"n": sum(results)})}
    if request.get("tools"):
        function = {"name": llm.TOOL["name"], "arguments": json.dumps({"order": len(results) + 1})}
        return {
            "content": None,
            "tool_calls": [{"id": f"call{len(results)}", "type": "function", "function": function}],
        }
    return {"content": TASKS if any(TODOS[-1] in message["content"] for message in messages) else MINUTES}


def completion(request):
    message = {"role": "assistant", **reply_to(request)}
    return {
        "id": "chatcmpl-bench",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}],
        "usage": {"prompt_tokens": 400, "completion_tokens": 80, "total_tokens": 480},
    }


async def serve(port):
    served = 0

    async def converse(reader, writer):
        nonlocal served
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                if length := re.search(rb"(?i)\ncontent-length: *(\d+)", head):
                    body = orjson.dumps(completion(orjson.loads(await reader.readexactly(int(length[1])))))
                    served += 1
                else:
                    body = b"%d" % served
                writer.write(HEAD % len(body) + body)

    server = await asyncio.start_server(converse, "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
