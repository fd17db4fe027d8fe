"""Prices, and who hears of what is spent."""

import re

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr, field_validator

from oci_proxy.settings.addresses import split_url
from oci_proxy.settings.base import Section


class LongContextPrice(Section):
    """What all the tokens of a call cost once its prompt is long."""

    above: PositiveInt = 200_000
    """The input tokens past which these prices apply."""
    input: NonNegativeFloat
    """For a million input tokens."""
    output: NonNegativeFloat
    """For a million output tokens."""
    cached: NonNegativeFloat | None = None
    """For a million cached input tokens. Default: as this tier's `input`."""


class Price(Section):
    """What a model costs. A call costs the sum of the parts that are given."""

    input: NonNegativeFloat = 0
    """For a million input tokens."""
    output: NonNegativeFloat = 0
    """For a million output tokens."""
    cached: NonNegativeFloat | None = None
    """For a million cached input tokens. Default: as `input`."""
    characters: NonNegativeFloat | None = None
    """For a million characters, prompt plus reply."""
    request: NonNegativeFloat | None = None
    """For one call to OCI."""
    search_unit: NonNegativeFloat | None = None
    """For one search unit: a query with up to 100 documents to rerank."""
    hosted_calls: dict[str, NonNegativeFloat] = {}
    """For one call of each hosted tool, as in `{web_search: 0.005}`."""
    long_context: LongContextPrice | None = None
    """Replaces the token prices for a long prompt."""
    priority_factor: PositiveFloat = 1
    """Multiplies the token prices of a call sent with `service_tier: priority`."""


class EndUsers(Section):
    """How the people behind a key are told apart in the ledger."""

    header: str | None = None
    """A request header that names the end user. It wins over the body's `safety_identifier`, `user` or `user_id`."""
    max_per_key: NonNegativeInt = Field(1000, le=10_000)
    """End users of one key in a month. Later ones are counted together as `(other)`; 0 records none."""

    @field_validator("header")
    @classmethod
    def _is_a_harmless_header(cls, name: str | None) -> str | None:
        if not name:
            return None
        if not re.fullmatch(r"[\w-]+", name, re.ASCII):
            raise ValueError("must be a header's name, such as X-User-Email")
        if name.lower() in ("authorization", "x-api-key", "api-key", "cookie"):
            raise ValueError("holds secrets, which the ledger would show. Name another header")
        return name.lower()


class BudgetWebhook(Section):
    """Where to report that a budget is running out."""

    url: SecretStr | None = None
    """Gets a POST of JSON when a key or team reaches a threshold. Default: nothing is sent."""
    thresholds: list[PositiveFloat] = [80, 100]
    """Percentages of a budget, each reported once in a period."""
    headers: dict[str, SecretStr] = {}
    """Sent with it, such as `Authorization`."""
    interval: PositiveFloat = 5
    """Seconds between checks of the budgets, and between tries of a POST that failed."""

    @field_validator("url")
    @classmethod
    def _is_a_url(cls, url: SecretStr | None) -> SecretStr | None:
        return SecretStr(split_url(url.get_secret_value()).geturl()) if url else None

    @field_validator("thresholds")
    @classmethod
    def _are_percentages(cls, thresholds: list[float]) -> list[float]:
        if any(threshold < 1 for threshold in thresholds):
            raise ValueError("takes percentages from 1 up, so write 80 for 0.8")
        return sorted(set(thresholds))
