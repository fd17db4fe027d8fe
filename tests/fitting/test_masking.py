"""Masking searches in windows, with a prefix tree, and must find what one plain search would."""

import random
import re

import pytest

from oci_proxy.core.conversation import Conversation, Turn
from oci_proxy.fitting import masking


@pytest.mark.parametrize("window", [1, 3, 1000])
def test_the_longest_finding_at_each_place_is_masked(monkeypatch, window):
    monkeypatch.setattr(masking, "WINDOW", window)
    chance = random.Random(window)

    def some(most):
        return "".join(chance.choices("1.(é", k=chance.randint(1, most)))

    for _ in range(60):
        text, kinds = some(80), {f"{some(5)}1": f"K{number}" for number in range(chance.randint(1, 40))}
        plain = re.compile("|".join(map(re.escape, sorted(kinds, key=len, reverse=True))))
        result = masking.masked(Conversation([Turn("user", [text])]), [text], list(kinds.items()))
        assert result.turns[0].parts == [plain.sub(lambda match, kinds=kinds: f"[{kinds[match[0]]}]", text)]


def test_findings_that_each_extend_the_last_do_not_overflow_the_pattern():
    found = [("1" * length, "NUMBER") for length in range(1, 300)]
    text = "Call " + "1" * 299
    assert masking.masked(Conversation([Turn("user", [text])]), [text], found).turns[0].text == "Call [NUMBER]"
