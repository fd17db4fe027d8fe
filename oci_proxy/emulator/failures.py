"""Lasting failures, as a user with a wrong setup would meet them."""

from enum import StrEnum

from oci_proxy.emulator.errors import ApiError, Json, not_authorized
from oci_proxy.emulator.identity import Identity


class Failure(StrEnum):
    """A failure that the emulator plays on every call that it applies to, until it is cleared."""

    UNKNOWN_KEY = "unknown_key"
    CLOCK_SKEW = "clock_skew"
    WRONG_COMPARTMENT = "wrong_compartment"
    MISSING_POLICY = "missing_policy"
    LISTING_DENIED = "listing_denied"
    SLOW_LISTING = "slow_listing"
    ZERO_LIMIT = "zero_limit"
    THROTTLED = "throttled"


def throttled() -> ApiError:
    return ApiError(f"Service request limit is exceeded, request is throttled for tenant:{Identity.tenancy}", 429)


def refuse_as(failure: Failure, listing: bool, body: Json) -> None:
    """Raise the failure's error, if it is one that OCI reports only after authentication."""
    if failure in (Failure.WRONG_COMPARTMENT, Failure.LISTING_DENIED if listing else Failure.MISSING_POLICY):
        raise not_authorized(f"playing {failure}")
    if failure is Failure.THROTTLED and not listing:
        raise throttled()
    if failure is Failure.ZERO_LIMIT and not listing:
        model, limit = body.get("servingMode", {}).get("modelId", ""), "max-on-demand-requests-per-minute-count"
        raise ApiError(f"Access to model {model} is disabled because tenancy limit {limit} is set to 0.", 429)
