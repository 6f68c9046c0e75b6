"""A small build and hosting service on the loopback interface. It only keeps state: nothing is really built.

The commit "broken" fails to build, and "sick" builds but fails its health check.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, Self

POLLS_PER_BUILD = 3


class BuildService(HTTPServer):
    """Handles one request at a time. A POST with an Idempotency-Key that it has seen gets the first answer again."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.builds: list[dict[str, Any]] = []
        self.deployed = ["app:v1"]  # The last one is live.
        self.answers: dict[str, Any] = {}

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, method: str, path: str, body: Any) -> Any:
        match method, *path.strip("/").split("/"):
            case "POST", "builds":
                self.builds.append({"image": f"app:{body['commit']}", "status": "running", "polls": 0})
                return {"id": str(len(self.builds) - 1)}
            case "GET", "builds", number:
                build = self.builds[int(number)]
                build["polls"] += 1
                if build["status"] == "running" and build["polls"] >= POLLS_PER_BUILD:
                    build["status"] = "failed" if build["image"] == "app:broken" else "built"
                return build
            case "POST", "builds", number, "cancel":
                build = self.builds[int(number)]
                if build["status"] == "running":
                    build["status"] = "cancelled"
                return build
            case "POST", "live":
                self.deployed.append(body["image"])
                return {"image": self.deployed[-1], "previous": self.deployed[-2]}
            case "GET", "live":
                return {"image": self.deployed[-1], "healthy": self.deployed[-1] != "app:sick"}
        raise LookupError(path)


class Handler(BaseHTTPRequestHandler):
    server: BuildService

    def do_GET(self) -> None:
        key, answers = self.headers.get("idempotency-key", ""), self.server.answers
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
            answer = answers.get(key) or self.server.answer(self.command, self.path, body)
        except (LookupError, ValueError):
            return self.send_error(400)
        if key:
            answers[key] = answer
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the terminal quiet."""
