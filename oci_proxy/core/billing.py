"""What OCI bills a call for."""

from dataclasses import dataclass, field

from oci_proxy.core.events import Usage

DOCUMENTS_PER_SEARCH_UNIT = 100


@dataclass(slots=True)
class Charge:
    """What one call to OCI used, or at most will use."""

    usage: Usage = field(default_factory=Usage)
    characters: int = 0  # of the prompt and the reply
    search_units: int = 0
    counts_no_tokens: bool = False  # OCI reports none for this kind of call.
    priority: bool = False  # It was sent with `service_tier: priority`.
    # Where these are None, the call counts under the model and the upstream of its request.
    model: str | None = None
    upstream: str | None = None
