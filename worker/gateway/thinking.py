"""Reasoning that a model writes into its text as a leading <think> block."""

from __future__ import annotations

OPEN, CLOSE = "<think>", "</think>"


class ThinkFilter:
    """Splits text, as it arrives, into the answer and the reasoning. A <think> inside the answer is ordinary text."""

    def __init__(self) -> None:
        self.thoughts: list[str] = []
        self._held = ""
        self._thinking = False
        self._answering = False

    def feed(self, text: str) -> str:
        """The part of the answer that is now certain."""
        if self._answering:
            return text
        text, self._held = self._held + text, ""
        while True:
            if self._thinking:
                thought, closed, text = text.partition(CLOSE)
                if not closed:
                    self.thoughts.append(thought[: -len(CLOSE)])
                    self._held = thought[-len(CLOSE) :]
                    return ""
                self.thoughts.append(thought)
                self._thinking = False
            text = text.lstrip()
            if text.startswith(OPEN):
                text, self._thinking = text.removeprefix(OPEN), True
            elif OPEN.startswith(text):
                self._held = text
                return ""
            else:
                self._answering = True
                return text

    def finish(self) -> str:
        held, self._held = self._held, ""
        if self._thinking:
            self.thoughts.append(held)
            return ""
        return held


def split_thinking(content: str) -> tuple[str, str]:
    """The answer and the reasoning."""
    before, closed, _ = content.partition(f"\n{CLOSE}")
    if closed and OPEN not in before:
        content = OPEN + content  # Some chat templates put the opening tag in the prompt.
    splitter = ThinkFilter()
    answer = splitter.feed(content) + splitter.finish()
    return answer, "".join(splitter.thoughts).strip()
