"""What can be wrong with an upstream, and what its operator can do about it."""

from enum import StrEnum
from typing import assert_never

from oci_proxy.core.errors import Fault, UpstreamError

HUNG, SLOW = "upstream_hung", "upstream_slow"  # the codes of findings about latency, which no client sees


class Problem(StrEnum):
    """Why an upstream is not healthy."""

    SIGN_IN = "sign_in"
    CREDENTIALS = "credentials"
    DENIED = "denied"
    ZERO_LIMIT = "zero_limit"
    THROTTLED = "throttled"
    MISSING = "missing"
    SERVER = "server"
    NETWORK = "network"
    HUNG = "hung"
    SLOW = "slow"


_LIMITS_PAGE = "in the OCI console, under Limits, Quotas and Usage"
_STATUS_PAGE = "Check OCI's status page for the region"
ADVICE = {
    Problem.SIGN_IN: (
        "The proxy cannot sign in.",
        "Correct the upstream's credentials. `oci-proxy check --live` names the step that fails.",
    ),
    Problem.CREDENTIALS: (
        "OCI refuses the credentials.",
        "Check the key and this machine's clock. `oci-proxy check --live` names the step that fails.",
    ),
    Problem.DENIED: (
        "No policy allows these calls, or the compartment is wrong.",
        "Check `compartment_id`, and allow `use generative-ai-family` there. "
        "`oci-proxy check --live` prints the statement.",
    ),
    Problem.ZERO_LIMIT: (
        "The tenancy's limit for a model is zero.",
        f"Ask for a higher limit {_LIMITS_PAGE}, or leave this upstream out of the model's `upstreams`.",
    ),
    Problem.THROTTLED: ("OCI throttles its calls.", f"Add another region, or ask for a higher limit {_LIMITS_PAGE}."),
    Problem.MISSING: ("Its region does not serve a model.", "Leave this upstream out of the model's `upstreams`."),
    Problem.SERVER: (
        "OCI answers with errors.",
        f"{_STATUS_PAGE}. If it lasts, give Oracle an `oci_request_id` from the log.",
    ),
    Problem.NETWORK: (
        "It cannot be reached, or its connections break.",
        "Check `region`, any `endpoint`, HTTPS_PROXY and the firewall.",
    ),
    Problem.HUNG: (
        "It accepts calls and does not answer them.",
        f"{_STATUS_PAGE}, and any proxy or firewall on the way to it.",
    ),
    Problem.SLOW: (
        "It answers far more slowly than the other upstreams.",
        f"{_STATUS_PAGE}. If it is always this slow, give it a higher `priority` number.",
    ),
}


def problem_of(error: UpstreamError) -> Problem | None:
    """None if the failure says nothing about the upstream."""
    if error.oci_code == "NotAuthorizedOrNotFound" or error.oci_status == 403:
        return Problem.DENIED
    match error.fault:
        case Fault.REQUEST | Fault.PROXY:
            return None
        case Fault.DISABLED:
            return Problem.ZERO_LIMIT
        case Fault.NETWORK:
            return {HUNG: Problem.HUNG, SLOW: Problem.SLOW}.get(error.code or "", Problem.NETWORK)
        case Fault.THROTTLED | Fault.MISSING | Fault.CREDENTIALS | Fault.SERVER:
            return Problem(error.fault.value)
        case _:
            assert_never(error.fault)


def lag(code: str) -> UpstreamError:
    return UpstreamError(504, "OCI was too slow to answer.", Fault.NETWORK, code=code)
