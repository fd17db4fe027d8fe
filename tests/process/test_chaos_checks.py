"""The chaos run must be able to fail."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from benchmarks.chaos.cases import MODELS, Outcome, judge, random_case
from benchmarks.chaos.faults import FAULTS
from benchmarks.chaos.process import ResourceUsage
from benchmarks.chaos.run import EVENTS, Result
from oci_proxy.emulator import Script


async def test_only_a_requests_own_complete_reply_passes(start_proxy, oci):
    proxy = await start_proxy(models=MODELS, discovery=True)
    rng = Random(3)
    cases = [random_case(rng, number) for number in range(200)]
    kinds = {(case.path, bool(case.body.get("stream"))): case for case in cases}
    assert len(kinds) == 11
    for (path, streamed), case in kinds.items():
        body = (await proxy.post(f"/v1{path}", case.body)).body
        assert judge(case, 200, body) is Outcome.COMPLETE
        assert judge(replace(case, expected="another's"), 200, body) is Outcome.WRONG
        cut = body.rpartition(b"data: {")[0] if streamed else body[:-1]
        assert judge(case, 200, cut) is Outcome.WRONG

        case = replace(case, body=case.body | {"model": "xai.grok-4.3"} if streamed else case.body)
        for script, outcome in [
            (Script(503), Outcome.ERROR_BEFORE_CONTENT),
            (Script(after=3), Outcome.ERROR_AFTER_CONTENT),
        ][: 1 + streamed]:
            oci.scripts[:] = [replace(script, times=None)]
            result = await proxy.post(f"/v1{path}", case.body)
            assert judge(case, result.status, result.body) is outcome
        oci.scripts.clear()


@pytest.mark.parametrize(
    "change",
    [
        {"outcomes": Counter([Outcome.WRONG])},
        {"outcomes": Counter([Outcome.ERROR_BEFORE_CONTENT])},
        {"injected": Counter(list(FAULTS)[1:] + list(EVENTS))},
        {"final": ResourceUsage(111, 5, 3)},
        {"final": ResourceUsage(100, 6, 3)},
        {"final": ResourceUsage(100, 5, 4)},
        {"blackout_calls": 700},
    ],
)
def test_each_broken_promise_is_reported(change):
    outcomes = Counter([Outcome.COMPLETE, Outcome.ERROR_AFTER_CONTENT, Outcome.DISCONNECTED])
    good = Result(outcomes, Counter([*FAULTS, *EVENTS]), ResourceUsage(100, 5, 3), ResourceUsage(105, 5, 3), 600)
    assert good.broken_promises() == []
    assert len(replace(good, **change).broken_promises()) == 1
