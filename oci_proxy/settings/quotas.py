"""Priorities, and the quotas that an operator knows."""

from typing import Literal, Self

from pydantic import PositiveInt, model_validator

from oci_proxy.settings.base import Section

Priority = Literal["high", "normal", "low"]


class StatedQuota(Section):
    """A limit of OCI's that is known, so that calls are paced to it from the first."""

    model: str = "*"
    """A model's name or OCI's id for it, or a pattern. Each model that matches has this quota to itself."""
    upstream: str | None = None
    """An upstream's name. Default: each upstream has this quota to itself."""
    requests_per_minute: PositiveInt | None = None
    """Max calls to OCI in a minute, over all workers and replicas."""
    tokens_per_minute: PositiveInt | None = None
    """Max input plus output tokens in a minute, over all workers and replicas."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.requests_per_minute is None and self.tokens_per_minute is None:
            raise ValueError("needs `requests_per_minute` or `tokens_per_minute`")
        return self
