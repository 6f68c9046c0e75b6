"""Where in the user's code an error or a node comes from."""

import inspect
import os
import sysconfig
import traceback
from pathlib import Path

from ledgerflow.authoring.building.builder import Element

_NOT_THE_USERS = (
    str(Path(__file__).parents[1]) + os.sep,
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    "<",
)


def of_error(error: BaseException) -> str | None:
    if isinstance(error, SyntaxError) and error.filename:
        return _place(error.filename, error.lineno)
    frames = traceback.extract_tb(error.__traceback__)
    own = (frame for frame in reversed(frames) if not frame.filename.startswith(_NOT_THE_USERS))
    return next((_place(frame.filename, frame.lineno) for frame in own), None)


def of_element(element: Element) -> str | None:
    """Only nodes that are functions have a place."""
    function = getattr(element, "function", None)
    code = getattr(function and inspect.unwrap(function), "__code__", None)
    return None if code is None else _place(code.co_filename, code.co_firstlineno)


def _place(file: str, line: int | None) -> str:
    return f"{file.removeprefix(os.getcwd() + os.sep)}:{line}"
