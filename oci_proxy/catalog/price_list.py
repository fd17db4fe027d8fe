"""Turns Oracle's public price list into entries for `prices`. No I/O but for reading our table of parts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from pydantic import BaseModel, NonNegativeFloat, ValidationError

from oci_proxy.core.conversation import Json
from oci_proxy.settings.money import Price

MILLION = 1_000_000
HOSTED_TOOLS = {"web search": "web_search", "x search": "x_search", "code": "code_interpreter"}


class _Rate(BaseModel):
    model: str
    value: NonNegativeFloat
    rangeMin: float | None = None


class _Localization(BaseModel):
    currencyCode: str
    prices: list[_Rate] = []


class _Part(BaseModel):
    partNumber: str
    displayName: str
    metricName: str
    currencyCodeLocalizations: list[_Localization] = []


class _Unusable(Exception):
    """Why a model gets no price."""


@dataclass
class Conversion:
    """The entries, the parts that each came from, and what the operator should know of the rest."""

    prices: dict[str, Json] = field(default_factory=dict)
    parts: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def convert(items: Sequence[Json], currency: str) -> Conversion:
    """A model with any part missing or unclear gets no entry, since unpriced is better than wrong."""
    listed = {str(item.get("partNumber")): item for item in items}
    result, known = Conversion(), set()
    for group in yaml.safe_load(Path(__file__).with_name("price_parts.yaml").read_text()):
        tools = [number for number in group.get("hosted_tools", ()) if number in listed]
        known |= {*group["parts"], *tools}
        try:
            price = _price([_part(listed, number) for number in group["parts"]], currency)
            if hosted := dict(_hosted_tool(_part(listed, number), currency) for number in tools):
                price["hosted_calls"] = hosted
        except _Unusable as reason:
            result.notes.append(f"No price for {', '.join(group['models'])}: {reason}.")
            continue
        if factor := group.get("priority_factor"):
            price["priority_factor"] = factor
        for model in group["models"]:
            result.prices[model], result.parts[model] = price, [*group["parts"], *tools]
    for number, item in listed.items():
        if number not in known and "generative ai" in str(item.get("serviceCategory")).lower():
            result.notes.append(f"Not used: {number!a}, {str(item.get('displayName'))!a}.")
    return result


def _part(listed: dict[str, Json], number: str) -> _Part:
    if number not in listed:
        raise _Unusable(f"the list has no part {number}")
    try:
        return _Part.model_validate(listed[number])
    except ValidationError as error:
        raise _Unusable(f"part {number} has no usable {error.errors()[0]['loc'][-1]}") from None


def _price(parts: list[_Part], currency: str) -> Json:
    price: Json = {}
    for part in parts:
        name, metric = part.displayName.lower(), part.metricName.lower()
        if "audio" in name and "text" not in name and "token" in metric:
            continue  # OCI does not report which input tokens were audio.
        tier = price
        if "token" in metric:
            setting = next((word for word in ("cached", "output", "input") if word in name), None)
            if re.search(r"greater than|more than|above|long context", name):
                tier = price.setdefault("long_context", {})
                if above := re.search(r"(\d+)k\b", name):
                    tier["above"] = int(above[1]) * 1000
        else:
            units = {"transaction": "characters", "character": "characters", "search unit": "search_unit"}
            setting = next((setting for unit, setting in units.items() if unit in metric), None)
        if setting is None or setting in tier:
            raise _Unusable(f"it is not clear what part {part.partNumber}, {part.displayName!a}, is the price of")
        tier[setting] = _unit_price(part, currency, 1 if setting == "search_unit" else MILLION)
    try:
        Price.model_validate(price)
    except ValidationError:
        raise _Unusable("its parts do not make up a whole tier for long contexts") from None
    return price


def _hosted_tool(part: _Part, currency: str) -> tuple[str, float]:
    for words, tool in HOSTED_TOOLS.items():
        if words in part.displayName.lower():
            return tool, _unit_price(part, currency, 1)
    raise _Unusable(f"it is not clear which tool part {part.partNumber}, {part.displayName!a}, is the price of")


def _unit_price(part: _Part, currency: str, units: int) -> float:
    """The pay-as-you-go price of this many units. Of several ranges it takes the last, since the first may be free."""
    localized = (one for one in part.currencyCodeLocalizations if one.currencyCode == currency)
    rates = [rate for one in localized for rate in one.prices if rate.model == "PAY_AS_YOU_GO"]
    if not rates:
        raise _Unusable(f"part {part.partNumber} has no price in {currency}")
    quantity = re.search(r"([1-9][\d,]*)?\s*(million|m\b|k\b)?", part.metricName.lower().removeprefix("per").strip())
    size = int((quantity[1] or "1").replace(",", "")) if quantity else 1
    if quantity and quantity[2]:
        size *= 1000 if quantity[2] == "k" else MILLION
    return round(max(rates, key=lambda rate: rate.rangeMin or 0).value * units / size, 10)
