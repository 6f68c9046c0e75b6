"""Every phrase of the workbench has its Chinese, and the catalogues hold nothing else."""

import json
import re

import pytest

from tests.workbench.words import CATALOGUES, PLACEHOLDER, STRING, entries, scripts_of

pytestmark = pytest.mark.parametrize("area", CATALOGUES)
CALL = r"(?<![\w$])(?<!\w\.)t\(\s*"


def test_a_catalogue_has_exactly_the_phrases_that_its_scripts_use(area):
    code = "\n".join(scripts_of(area).values())
    used = {json.loads(phrase) for phrase in re.findall(rf"{CALL}({STRING})", code)}
    listed = [english for english, _ in entries(area)]
    assert sorted(used - set(listed)) == [], "These phrases have no Chinese."
    assert sorted(set(listed) - used) == [], "Nothing uses these entries."
    assert [phrase for phrase in used if listed.count(phrase) > 1] == [], "These are listed twice."


def test_phrases_are_written_out_where_they_are_used(area):
    for path, code in scripts_of(area).items():
        computed = re.findall(rf"{CALL}(?!\s|{STRING}\s*[,)]).*", code)
        assert computed == [], f"{path.name} must give t() one string in double quotes."


def test_a_translation_is_chinese_and_keeps_the_placeholders(area):
    for english, chinese in entries(area):
        assert set(PLACEHOLDER.findall(chinese)) == set(PLACEHOLDER.findall(english)), english
        has_words = re.search("[A-Za-z]", PLACEHOLDER.sub("", english))
        assert not has_words or not chinese.isascii(), english
