import errno
from itertools import count
from types import SimpleNamespace

import pytest

from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.settings import Settings
from oci_proxy.upstream.health import DOWN_AFTER, UpstreamHealth, verdict
from oci_proxy.upstream.sending import unreachable
from tests.support.proxy import GROK

OUTAGE = UpstreamError(503, "", Fault.SERVER)


def workers():
    clock = count(1).__next__
    return [UpstreamHealth("main", Settings().retries, clock, clock) for _ in range(2)]


def judged(views, problems=(None, None)):
    return verdict(list(map(UpstreamHealth.report, views, problems)))["health"]


def test_failures_add_up_over_workers_until_any_has_a_success():
    views = workers()
    assert judged(views) == "idle"
    for number in range(DOWN_AFTER - 1):
        views[number % 2].failed(OUTAGE)
    assert judged(views) == "degraded"
    views[0].failed(OUTAGE)
    assert judged(views) == "down"
    views[1].succeeded("m")
    assert judged(views) == "healthy"


def test_throttles_never_mean_down_and_hide_no_outage():
    views = workers()
    throttle = UpstreamError(429, "", Fault.THROTTLED)
    for number in range(4 * DOWN_AFTER):
        views[number % 2].failed(throttle)
    assert judged(views) == "degraded"
    for _ in range(DOWN_AFTER):
        views[0].failed(OUTAGE)
        views[0].failed(throttle)
    assert judged(views) == "down"


def test_a_failed_sign_in_counts_only_if_no_worker_has_signed_in():
    assert [judged(workers(), problems) for problems in (("no key", None), ("no key", "no key"))] == ["idle", "down"]


def test_an_ejected_model_degrades_an_upstream_that_serves_the_others():
    views = workers()
    views[0].blame("m", UpstreamError(429, "", Fault.DISABLED), is_last=False)
    views[0].succeeded("other")
    assert views[0].is_ejected("m") and judged(views) == "degraded"


def refuse(view, model, error):
    view.failed(error)
    view.blame(model, error, is_last=False)


@pytest.mark.parametrize(
    ("failure", "problem", "fix"),
    [("missing_policy", "denied", "use generative-ai-family"), ("zero_limit", "zero_limit", "higher limit")],
)
async def test_a_lasting_refusal_is_down_at_once_and_until_a_call_succeeds(proxy, oci, failure, problem, fix):
    async def status():
        (upstream,) = (await proxy.get("/console/api/overview")).json["upstreams"]
        return upstream, b'oci_proxy_upstream_up{upstream="main"} 1' in (await proxy.get("/metrics")).body

    await proxy.chat()
    oci.failure = failure
    await proxy.chat()
    upstream, is_up = await status()
    assert (upstream["health"], upstream["problem"], is_up) == ("down", problem, False)
    assert upstream["reason"] and fix in upstream["fix"]
    oci.failure = None
    await proxy.chat(model=GROK)
    upstream, is_up = await status()
    assert (upstream["health"], upstream["reason"], is_up) == ("healthy", None, True)


def test_a_zero_limit_for_one_model_does_not_take_down_an_upstream_that_serves_another():
    views = workers()
    views[1].succeeded("other")
    refuse(views[0], "m", UpstreamError(429, "", Fault.DISABLED))
    assert judged(views) == "degraded"


def test_recovery_shows_without_each_model_being_called_on_each_worker():
    clock = SimpleNamespace(now=0)
    views = [UpstreamHealth("main", Settings().retries, lambda: clock.now, count(1).__next__) for _ in range(2)]
    for model in "abc" * 5:
        refuse(views[0], model, OUTAGE)
    assert judged(views) == "down"
    views[0].succeeded("a")
    assert judged(views) == "healthy" and views[0].claim_probe("b")

    for _ in range(5):
        refuse(views[1], "d", OUTAGE)
    views[0].succeeded("b")
    assert judged(views) == "degraded"
    clock.now = 10
    assert judged(views) == "healthy"


def test_our_own_shortage_says_nothing_of_the_upstream():
    views = workers()
    for _ in range(9):
        refuse(views[0], "m", unreachable("here", OSError(errno.EMFILE, "Too many open files")))
    assert judged(views) == "idle" and not views[0].is_ejected("m")
