"""Reads a request's JSON body within the limits, and says what is wrong with one that cannot be read."""

import json
from typing import Any

from fastapi import Request
from starlette.requests import ClientDisconnect

from ledgerflow.models import payloads
from ledgerflow.models.errors import InvalidInput, PayloadTooLarge
from ledgerflow.web.replies import MalformedBody, NotJson

MAX_BYTES = 4 * payloads.MAX_BYTES  # Room for the largest input when every character is sent as an escape.
MAX_OPEN_BYTES = 4096  # For a caller who is not signed in.


class ReadRequest(Request):
    """A request whose body is read and parsed before FastAPI asks, as FastAPI would hide the cause of an error."""

    _content = b""
    _data: Any = None

    async def read(self, limit: int) -> None:
        self._content = await self._bytes(limit)
        if not self._content:
            return
        if self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise NotJson("Send the body as JSON, with the header Content-Type: application/json.")
        try:
            self._data = json.loads(self._content)
        except RecursionError:
            raise InvalidInput(f"The body is nested more than {payloads.MAX_DEPTH} levels deep. Flatten it.") from None
        except UnicodeDecodeError as error:
            raise MalformedBody(f"The body is not UTF-8, at byte {error.start}. Send it as UTF-8.") from None
        except ValueError as error:
            raise MalformedBody(f"The body is not valid JSON: {str(error).partition(';')[0]}.") from None

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._data

    async def _bytes(self, limit: int) -> bytes:
        too_large = PayloadTooLarge(f"The body is over the limit of {limit} bytes. Send less, or pass a reference.")
        if int(self.headers.get("content-length", 0)) > limit:
            raise too_large
        content = bytearray()
        try:
            async for chunk in self.stream():
                content += chunk
                if len(content) > limit:
                    raise too_large
        except ClientDisconnect:
            raise MalformedBody("The connection closed before the whole body had come.") from None
        return bytes(content)
