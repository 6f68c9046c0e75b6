"""Reads the workbench's catalogues, and the phrases that its scripts use."""

import functools
import json
import re

from ledgerflow.web.app import STATIC

SCRIPTS = STATIC / "js"
CATALOGUES = sorted(path.stem for path in (SCRIPTS / "words").glob("*.js"))
STRING = r'"(?:[^"\\\n]|\\.)*"'
PLACEHOLDER = re.compile(r"\{(\w+)\}")


@functools.cache
def entries(area):
    """The pairs of English and Chinese in one catalogue."""
    source = (SCRIPTS / "words" / f"{area}.js").read_text()
    return [tuple(map(json.loads, pair)) for pair in re.findall(rf"({STRING}):\s*({STRING})", source)]


def scripts_of(area):
    """The code, without comment lines, of each script that takes its `t` from this catalogue."""
    sources = {path: re.sub(r"(?m)^\s*(//|/\*|\*).*", "", path.read_text()) for path in SCRIPTS.rglob("*.js")}
    return {path: source for path, source in sources.items() if f'/words/{area}.js"' in source}


def translate(locale, phrase, /, *, area=None, **values):
    """What the workbench shows for `phrase`. Name the `area` if catalogues differ on it."""
    if locale.startswith("zh"):
        found = {zh for name in ([area] if area else CATALOGUES) for en, zh in entries(name) if en == phrase}
        assert len(found) == 1, f"{phrase!r} has {len(found)} translations: {found}"
        (phrase,) = found
    form = phrase.split("|")[0 if values.get("n") == 1 else -1]
    shown = {name: f"{value:,}" if isinstance(value, int) else value for name, value in values.items()}
    return PLACEHOLDER.sub(lambda match: shown[match[1]], form)
