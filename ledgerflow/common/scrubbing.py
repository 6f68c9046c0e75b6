"""Takes secrets out of text: those given, those in the environment, and passwords in addresses."""

import json
import os
import re
from collections.abc import Callable, Iterable

MASK = "[secret]"
MIN_SCRUBBED = 4  # Replacing anything shorter would garble ordinary text.
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|_AUTH)$")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/@]{1,500}@")


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    return scrubber(secrets)(text)


def scrubber(secrets: Iterable[str]) -> Callable[[str], str]:
    """For many texts with the same secrets."""
    variables = (value for name, value in os.environ.items() if len(value) >= 8 and _SECRET_VARIABLE.search(name))
    known = (secret for secret in {*secrets, *variables} if len(secret) >= MIN_SCRUBBED)
    spellings = {form for secret in known for form in (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1])}
    longest_first = sorted(spellings, key=len, reverse=True)

    def clean(text: str) -> str:
        for secret in longest_first:
            text = text.replace(secret, MASK)
        return _URL_PASSWORD.sub(rf"\1{MASK}@", text)

    return clean
