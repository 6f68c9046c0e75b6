"""Reading named XML tags from a reply, as it arrives."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

_LONGEST_TAG = 256


class Section(NamedTuple):
    name: str
    text: str


class TagReader:
    """Yields each named section as it closes. Inside one, all is text: models do not escape `<` or `&`."""

    def __init__(self, names: Iterable[str]) -> None:
        self._tag = re.compile(rf"<(/?)({'|'.join(map(re.escape, names))})(?:\s[^<>]{{0,128}})?(?<!/)>")
        self._held = ""
        self._parts: list[str] = []
        self.open: str | None = None

    def feed(self, text: str) -> list[Section]:
        text = self._held + text
        sections = []
        position = 0
        for tag in self._tag.finditer(text):
            closing, name = tag.groups()
            if not closing and self.open in (None, name):
                # A second opening means that the first was only a mention: "I will use <reply> tags".
                self.open, self._parts, position = name, [], tag.end()
            elif closing and name == self.open:
                sections.append(Section(name, "".join([*self._parts, text[position : tag.start()]]).strip()))
                self.open, self._parts, position = None, [], tag.end()
        start = text.rfind("<", max(position, len(text) - _LONGEST_TAG))
        if start < 0 or ">" in text[start:]:
            start = len(text)
        if self.open:
            self._parts.append(text[position:start])
        self._held = text[start:]
        return sections
