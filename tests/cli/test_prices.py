"""`oci-proxy prices`, on a made-up list in the shape of Oracle's."""

import asyncio
import json

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.settings import load_settings

TOKENS = "1,000,000 Tokens"


def part(number, name, metric, value):
    localized = [
        {"currencyCode": code, "prices": [{"model": "PAY_AS_YOU_GO", "value": value * rate}]}
        for code, rate in (("EUR", 0.5), ("USD", 1))
    ]
    named = {"partNumber": number, "displayName": f"OCI Generative AI - {name}", "metricName": metric}
    return named | {"serviceCategory": "OCI Generative AI - Models", "currencyCodeLocalizations": localized}


ITEMS = [
    part("B108080", "Large Meta", "10,000 Transactions", 0.0018),
    part("B112424", "Rerank 4 Fast", "1,000 Search Units", 2),
    part("B112080", "Grok - Input Tokens less than 200K Tokens", TOKENS, 1.25),
    part("B112081", "Grok - Input Tokens greater than 200K Tokens", TOKENS, 2.5),
    part("B112082", "Grok - Cached Input Tokens less than 200K Tokens", TOKENS, 0.2),
    part("B112083", "Grok - Cached Input Tokens greater than 200K Tokens", TOKENS, 0.4),
    part("B112084", "Grok - Output Tokens less than 200K Tokens", TOKENS, 2.5),
    part("B112085", "Grok - Output Tokens greater than 200K Tokens", TOKENS, 5),
    part("B112610", "xAI - Web Search", "1,000 Requests", 5),
    part("B111851", "Flash - Input Tokens - Text, Image, and Video", TOKENS, 0.3),
    part("B111852", "Flash - Input Tokens - Audio", TOKENS, 1),
    part("B111853", "Flash - Output Tokens - Text Output", TOKENS, 2.5),
    part("B112004", "gpt-oss-120b - Input Tokens", TOKENS, 0.15),
    part("B999999", "A new model", TOKENS, 1),
    {"partNumber": "B000001", "displayName": "Block storage", "serviceCategory": "Storage"},
]
GROK = {"input": 1.25, "cached": 0.2, "output": 2.5, "hosted_calls": {"web_search": 0.005}}
GROK["long_context"] = {"above": 200_000, "input": 2.5, "cached": 0.4, "output": 5}
PRICES = {
    "meta.llama-3.3-70b-instruct*": {"characters": 0.18},
    "cohere.rerank-v4.0-fast": {"search_unit": 0.002},
    "xai.grok-4.3": GROK,
    "xai.grok-4.20*": GROK,
    "google.gemini-2.5-flash": {"input": 0.3, "output": 2.5},
}


def prices(source, *arguments, status=0):
    result = CliRunner().invoke(main, ["prices", str(source), *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def saved(tmp_path):
    def save(items=ITEMS, encoding="utf-8"):
        (tmp_path / "list.json").write_text(json.dumps({"items": items}), encoding)
        return tmp_path / "list.json"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_list_becomes_a_config_that_loads(saved, tmp_path, encoding):
    result = prices(saved(encoding=encoding))
    assert yaml.safe_load(result.stdout) == {"prices": PRICES}
    assert "openai.gpt-oss-120b: the list has no part B112005" in result.stderr
    assert "B999999" in result.stderr and "B000001" not in result.stderr
    (tmp_path / "config.yaml").write_text(result.stdout)
    assert load_settings(tmp_path / "config.yaml").prices["xai.grok-4.3"].long_context.output == 5


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (part("B111853", "Flash - Input Tokens", TOKENS, 1), "not clear what part B111853"),
        (part("B111853", "Flash - Output", "GPU Hours", 1), "not clear what part B111853"),
        (part("B111853", "Flash - Output Tokens", TOKENS, -1), "has no usable value"),
        (part("B111853", "Flash - Output Tokens Long Context", TOKENS, 1), "whole tier"),
        (ITEMS[11] | {"currencyCodeLocalizations": []}, "no price in USD"),
    ],
)
def test_an_unclear_part_leaves_its_model_unpriced(saved, changed, words):
    result = prices(saved([*ITEMS, changed]), "--format", "json")
    assert set(PRICES) - set(json.loads(result.stdout)["prices"]) == {"google.gemini-2.5-flash"}
    assert words in result.stderr


def test_a_file_that_is_no_price_list(tmp_path):
    assert "no such file" in prices(tmp_path / "list.json", status=1).stderr
    for text, words in (("<html>", "is not JSON"), ('{"items": [1]}', "array of `items`"), ("[]", "none of the")):
        (tmp_path / "list.json").write_text(text)
        assert words in prices(tmp_path / "list.json", status=1).stderr


async def test_it_fetches_the_list_in_a_currency():
    async def listing(request):
        assert request.query["currencyCode"] == "EUR"
        return web.json_response({"items": ITEMS})

    app = web.Application()
    app.router.add_get("/products/", listing)
    async with TestServer(app) as server:
        result = await asyncio.to_thread(prices, server.make_url("/products/"), "--currency", "eur")
        missing = await asyncio.to_thread(prices, server.make_url("/moved"), status=1)
    assert yaml.safe_load(result.stdout)["prices"]["cohere.rerank-v4.0-fast"] == {"search_unit": 0.001}
    assert "cannot be fetched: 404" in missing.stderr
