import pytest
from click.testing import CliRunner

from oci_proxy.cli.emulate import command
from oci_proxy.emulator import Quota
from oci_proxy.emulator.quotas import QuotaMeters
from tests.emulator.bare import GEMINI, LLAMA, generic


def admitted(quotas, *bursts, tokens=1):
    """How many calls pass of each burst, which is a time and a number of calls."""
    meters = QuotaMeters()
    return [sum(meters.admit(quotas, "m", tokens, now) for _ in range(calls)) for now, calls in bursts]


@pytest.mark.parametrize(
    ("quota", "passed"),
    [
        (Quota(6), [2, 6, 1, 5]),
        (Quota(6, burst=3), [2, 3, 1, 3]),
        (Quota(6, "fixed"), [2, 4, 6, 0]),
        (Quota(6, "sliding"), [2, 4, 2, 4]),
        (Quota(6, "fixed", model="other"), [2, 9, 9, 9]),
    ],
)
def test_each_kind_refills_in_its_own_way(quota, passed):
    assert admitted([quota], (0, 2), (50, 9), (61, 9), (111, 9)) == passed


def test_a_refused_call_is_charged_to_no_quota():
    quotas = [Quota(3, "fixed", window=600), Quota(250, "fixed", "tokens")]
    assert admitted(quotas, (0, 9), (60, 9), tokens=100) == [2, 1]


def test_a_quota_halves_and_doubles():
    assert admitted([Quota(8, "fixed", swing=120)], *((60 * minute, 9) for minute in range(5))) == [8, 8, 4, 4, 8]


def test_fast_retries_prolong_a_block():
    quotas = [Quota(1, window=1, penalty=5)]
    assert admitted(quotas, (0, 10), (1, 1)) == [1, 1]
    assert admitted(quotas, (0, 11), (4, 1), (5, 1)) == [1, 0, 1]
    assert admitted(quotas, (0, 11), (4, 10), (8, 1), (9, 1)) == [1, 0, 0, 1]


async def test_a_quota_set_over_http_throttles_each_model_apart(wire):
    url = f"{wire.oci.url}/_emulator/quotas"
    for quotas, status in (([{"limit": 0}], 400), ([{"rate": 1}], 400), (5, 400), ([{"limit": 1, "window": 600}], 204)):
        async with wire.session.post(url, json=quotas) as response:
            assert response.status == status
    replies = [await wire.chat(generic(), model) for model in (LLAMA, GEMINI, LLAMA)]
    assert [reply.status for reply in replies] == [200, 200, 429]
    assert "throttled for tenant" in replies[2].json["message"] and "Retry-After" not in replies[2].headers
    assert (wire.oci.totals[LLAMA].requests, wire.oci.throttled[LLAMA]) == (1, 1)


def test_the_command_line_form():
    assert Quota.parse("2e5, unit=tokens, kind=sliding,") == Quota(200_000, "sliding", "tokens")
    mistakes = {"ten": "must be a number", "5,rate=1": "'rate' is not", "kind=fixed": "needs a limit", "1,000": "twice"}
    for text, words in mistakes.items():
        result = CliRunner().invoke(command, ["--quota", text])
        assert result.exit_code == 2 and words in result.stderr
