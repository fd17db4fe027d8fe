"""Usage shows what `oci-proxy usage` prints, and stale figures are marked."""

import asyncio
import json
import re
import time

import pytest
from click.testing import CliRunner
from playwright.async_api import expect

from oci_proxy.cli import usage
from oci_proxy.core.events import Usage
from oci_proxy.state import ledger
from tests.support.browser import KEYS, PHONE, button, go, sign_in
from tests.support.proxy import GROK, LLAMA

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_usage_is_charted_by_key_and_model(start_proxy, oci, visit):
    proxy = await start_proxy(api_keys=KEYS, prices={LLAMA: {"input": 1e6}})
    for key, model in [("sk-ci", LLAMA), ("sk-ci", LLAMA), ("sk-admin", GROK)]:
        await proxy.chat(key=key, model=model)
    page = await visit(f"{proxy.url}/#usage")
    await sign_in(page, "sk-admin")
    total = oci.totals[LLAMA]
    cells = ["ci", "2", str(total.input_tokens), str(total.output_tokens), f"{total.input_tokens}.00"]
    await expect(page.locator("#usage-keys tbody tr").first.locator("td")).to_have_text(cells)

    await page.get_by_label("30 days").check()
    await page.get_by_role("radio", name="Requests").check()
    await page.locator("#usage-models .plot").focus()
    await expect(page.locator("#usage-models .reading p")).to_have_text([f"{LLAMA}2", f"{GROK}1"])
    await page.keyboard.press("Home")
    await expect(page.locator("#usage-models .reading p")).to_have_text([f"{LLAMA}0", f"{GROK}0"])


async def test_windows_figures_and_csv_are_those_of_the_command(start_proxy, visit, tmp_path):
    proxy = await start_proxy(prices={LLAMA: {"input": 0.00001}})
    if (left := 3600 - time.time() % 3600) < 45:  # The windows move when the hour turns.
        await asyncio.sleep(left)
    labels, tokens = ledger.Labels("ci", LLAMA), 1_234_567
    ages = [0, 24, 25, 7 * 24, 7 * 24 + 1, 30 * 24, 30 * 24 + 1]
    counts = [1, 0, tokens, 0, 0, 0, 0, 0.000012] + [0] * (len(ledger.COLUMNS) - 8)
    lines = {((int(time.time()) // 3600 - age) * 3600, labels): counts for age in ages}
    await proxy.gateway.state.executor("test").write(lambda tx: ledger.write(tx, lines, 0), "test")
    (config := tmp_path / "config.yaml").write_text(json.dumps({"state": proxy.gateway.settings.state}))

    def command(*arguments):
        return CliRunner().invoke(usage.command, ["--config", str(config), *arguments], catch_exceptions=False).stdout

    page = await visit(f"{proxy.url}/#usage")
    for label, since, requests in [("24 hours", "24h", 2), ("7 days", "7d", 4), ("30 days", "30d", 6)]:
        await page.get_by_label(label).check()
        printed = command("--since", since)
        total = printed.splitlines()[-1].split()
        assert total[1:4] == [str(requests), "0", f"{requests * tokens:,}"]
        await expect(page.locator("#usage-keys td")).to_have_text(["ci", total[1], total[3], total[4], total[-1]])
        await expect(page.locator("#usage-total")).to_contain_text(re.compile(f"{total[3]}.*{total[-1]}"))
        start = time.strptime(re.search(r"from (.*) to", printed)[1], "%Y-%m-%d %H:%M")
        window = rf"From {start.tm_mday} \w+ {start.tm_year} {start.tm_hour:02}:00 to .* --since {since}"
        await expect(page.locator("#usage-window")).to_contain_text(re.compile(window))
        async with page.expect_download() as download:
            await button(page, "Download CSV").click()
        assert (await (await download.value).path()).read_text() == command("--since", since, "--format", "csv")


async def test_unpriced_use_cache_hits_teams_and_budgets_are_shown(start_proxy, oci, visit):
    keys = [KEYS[0], KEYS[1] | {"team": "red"}]
    teams = [{"name": "red", "budget": {"tokens": 100_000}}]
    proxy = await start_proxy(api_keys=keys, teams=teams, prices={LLAMA: {"input": 1e-4}}, cache={"enabled": True})
    for model in (LLAMA, GROK, GROK):
        await proxy.chat(key="sk-ci", model=model, temperature=0)
    page = await visit(f"{proxy.url}/#usage")
    await sign_in(page, "sk-admin")
    await expect(page.locator("#usage-models tr", has_text=GROK)).to_contain_text("unpriced")
    await expect(page.locator("#usage-models tr", has_text=LLAMA)).to_contain_text(re.compile(r"0\.0{6,8}[1-9]"))
    await expect(page.locator("#usage-total")).to_contain_text(re.compile("Cache hits1.*leaves out 1 unpriced call"))
    await page.get_by_role("radio", name="Teams").check()
    await expect(page.locator("#usage-keys .title").last).to_have_text("red")
    spent = sum(total.input_tokens + total.output_tokens for total in oci.totals.values())
    await expect(page.locator("#budgets")).to_contain_text(f"{spent} of 100,000 tokens this month")
    await go(page, "Overview")
    await expect(page.locator("#live")).to_contain_text("33.3% from the cache")
    await expect(page.locator("#requests")).to_contain_text("the cache")


async def test_a_phone_shows_input_tokens_and_whole_names(proxy, visit):
    names = ["meta.llama-4-maverick-17b-128e-instruct-fp8", "meta.llama-4-scout-17b-16e-instruct"]
    for name in names:
        proxy.gateway.state.settle(ledger.Entry("ci", name, Usage(1_234_567_890, 987_654_321)))
    page = await visit(f"{proxy.url}/#usage", viewport=PHONE)
    await expect(page.locator("#usage-models td[data-label=Input]")).to_have_text(["1,234,567,890"] * 2)
    is_whole = "(one) => one.offsetWidth > 0 && one.scrollWidth <= one.offsetWidth + 1"
    cells = page.locator("#usage-models :is(td, td .swatch span), #usage-total dd")
    assert await cells.evaluate_all(f"(all) => all.every({is_whole})")
    assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.parametrize("mishap", ["kill", "freeze"])
async def test_stale_data_is_marked_at_once_wherever_the_page_is_scrolled(proxy, wire, visit, mishap):
    wire.target = proxy
    await proxy.chat()
    page = await visit(wire.url, viewport={"width": 800, "height": 400})
    await expect(page.get_by_text("Healthy")).to_be_visible()
    await page.locator("#requests").scroll_into_view_if_needed()
    getattr(wire, mishap)()
    await expect(page.get_by_role("alert")).to_contain_text("The proxy does not answer. What you see is from")
    await expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    await expect(page.get_by_text("Healthy")).to_be_hidden()
    await expect(page.get_by_text("Unknown")).to_be_visible()

    wire.revive()
    await expect(page.get_by_text("Healthy")).to_be_visible()
    await go(page, "Usage")
    getattr(wire, mishap)()
    await page.get_by_label("7 days").check()
    for old in ("#usage-total", "#usage-window"):
        await expect(page.locator(old)).to_have_css("opacity", "0")
    await expect(page.get_by_role("alert")).to_contain_text("The proxy does not answer.")
    wire.revive()
    await expect(page.locator("#usage-window")).to_contain_text("--since 7d")
    await expect(page.locator("#usage-total")).to_have_css("opacity", "1")
    await expect(page.get_by_role("alert")).to_have_count(0)
