"""What a call costs."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from oci_proxy.core.billing import Charge
from oci_proxy.settings.models import ModelDefinition
from oci_proxy.settings.money import Price


class PriceTable:
    """Finds a model's price, and applies it to a call."""

    def __init__(self, prices: dict[str, Price], models: Sequence[ModelDefinition] = ()) -> None:
        self._prices = prices
        # Another name for a model must not make it free. An endpoint's `model_id` says nothing of its price.
        self._oci_names = {one.name: one.model_id for one in models if one.model_id and not one.endpoint_id}
        self.has_characters = any(price.characters is not None for price in prices.values())
        self.price = lru_cache(1024)(self._find)

    def cost(self, model: str, charge: Charge) -> tuple[float, bool]:
        """The cost of what has a price, and whether that is all of the call."""
        price, usage = self.price(model), charge.usage
        if price is None:
            return 0.0, False
        long = price.long_context
        tier = long if long and usage.input > long.above else price
        cheap = 0 if tier.cached is None else min(usage.cached, usage.input)
        cost = ((usage.input - cheap) * tier.input + cheap * (tier.cached or 0) + usage.output * tier.output) / 1e6
        if charge.priority:
            cost *= price.priority_factor
        is_priced = bool(usage.input or usage.output)
        if price.characters is not None and (characters := charge.characters + usage.speech_characters):
            cost, is_priced = cost + characters * price.characters / 1e6, True
        if price.search_unit is not None and charge.search_units:
            cost, is_priced = cost + charge.search_units * price.search_unit, True
        if price.request is not None:
            cost, is_priced = cost + price.request, True
        for tool in usage.hosted_calls:
            cost += price.hosted_calls.get(tool, 0)
            is_priced = is_priced and tool in price.hosted_calls
        return (cost, is_priced) if math.isfinite(cost) else (0.0, False)

    def names(self, model: str) -> tuple[str, str]:
        """The names that a model's price can be given under."""
        return model, self._oci_names.get(model, model)

    def _find(self, model: str) -> Price | None:
        names = self.names(model)
        patterns = (pattern for pattern in self._prices if any(fnmatchcase(name, pattern) for name in names))
        return next((self._prices[name] for name in (*names, *patterns) if name in self._prices), None)
