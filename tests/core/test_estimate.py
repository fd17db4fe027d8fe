"""Token estimates, against counts that tiktoken gave for the same texts with o200k_base and cl100k_base."""

import pytest

from oci_proxy.core.estimate import text_tokens

PROSE = (
    "When the ferry was late again, the passengers gathered under the awning and compared their plans. One of them "
    "had an interview in the afternoon, and another was carrying a cake that would not survive the heat.\n"
)
CODE = """def next_low_tide(readings: list[Reading], after: datetime) -> Reading | None:
    later = [reading for reading in readings if reading.time > after]
    for before, current, following in zip(later, later[1:], later[2:]):
        if before.height >= current.height <= following.height:
            return current
    return None
"""
CHINESE = "渡轮又晚点了。乘客们聚在雨棚下面谈论各自的计划。其中一个人下午要参加面试。另一个人带着一个怕热的蛋糕。"
JSON = '{"port": "Brest", "heights": [1.25, 6.8, 1.4], "updated_at": "2026-10-01T08:00:00Z", "is_spring": false}\n'


@pytest.mark.parametrize("copies", [1, 10, 3000])
@pytest.mark.parametrize(
    ("text", "o200k", "cl100k"),
    [(PROSE, 42, 42), (CODE, 76, 76), (CHINESE, 42, 68), (JSON, 52, 52)],
    ids=["prose", "code", "Chinese", "JSON"],
)
def test_an_estimate_is_within_a_quarter_of_a_real_count(text, o200k, cl100k, copies):
    # The two differ by more than a quarter on Chinese, so the estimate is held to their mean.
    assert text_tokens(text * copies) == pytest.approx(copies * (o200k + cl100k) / 2, rel=0.25)


def test_a_long_text_is_judged_by_all_of_its_parts():
    halves = [PROSE * 500, CHINESE * 2000]
    assert text_tokens("".join(halves)) == pytest.approx(sum(map(text_tokens, halves)), rel=0.05)
