"""Shares the limit on open files between clients' connections and calls to OCI, so that neither starves the other."""

import resource
import sys

import structlog

from oci_proxy.settings import Settings

log = structlog.get_logger()

RESERVED = 48  # for the log, the store, other workers, sign-ins, listings and files that are read on demand
MIN_CALLS = 4


def share_open_files(settings: Settings) -> tuple[Settings, int]:
    """The settings with no more calls in flight than the limit has room for, and the max client connections."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if limit == resource.RLIM_INFINITY:
        return settings, sys.maxsize
    # A reader thread holds its socket twice while it connects, and a failover leaves an idle connection behind.
    per_call = 1 + (settings.transport == "thread") + (len(settings.upstreams) > 1)
    calls = max(MIN_CALLS, (limit - RESERVED) // (per_call + 1))
    if calls >= settings.in_flight_limit:
        return settings, limit - RESERVED - per_call * settings.in_flight_limit
    needed = RESERVED + (per_call + 1) * settings.in_flight_limit
    advice = f"raise the hard limit on open files to at least {needed}"
    log.warning("few_open_files", limit=limit, in_flight=calls, advice=advice)
    return settings.model_copy(update={"limits": settings.limits.model_copy(update={"in_flight": calls})}), calls
