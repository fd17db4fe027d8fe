from itertools import count

from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.settings import Settings
from oci_proxy.upstream.health import DOWN_AFTER, UpstreamHealth, verdict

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


def test_a_failed_sign_in_counts_only_if_no_worker_has_signed_in():
    assert [judged(workers(), problems) for problems in (("no key", None), ("no key", "no key"))] == ["idle", "down"]


def test_an_ejected_model_degrades_an_upstream_that_serves_the_others():
    views = workers()
    views[0].blame("m", UpstreamError(429, "", Fault.DISABLED), is_last=False)
    views[0].succeeded("other")
    assert views[0].is_ejected("m") and judged(views) == "degraded"
