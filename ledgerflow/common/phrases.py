"""Messages that keep their template and values, so that the workbench can say them in its reader's language."""

from collections.abc import Sequence
from typing import Any


class Phrase(str):
    """English text, like any other message. A value that is a phrase is translated too; other values never are."""

    template: str
    values: dict[str, object]

    def document(self) -> dict[str, Any]:
        values = {name: one.document() if isinstance(one, Phrase) else str(one) for name, one in self.values.items()}
        return {"template": self.template, "values": values}


def phrase(template: str, /, **values: object) -> Phrase:
    made = Phrase(template.format_map(values) if values else template)
    made.template, made.values = template, values
    return made


def said(error: Exception) -> Phrase:
    """An error's message. One without values is its own template."""
    message = error.args[0] if len(error.args) == 1 else None
    return message if isinstance(message, Phrase) else phrase(str(error))


def joined(parts: Sequence[Phrase], separator: Phrase | str) -> Phrase:
    values = {f"part{index}": part for index, part in enumerate(parts)}
    return phrase("{separator}".join(f"{{{name}}}" for name in values), separator=separator, **values)
