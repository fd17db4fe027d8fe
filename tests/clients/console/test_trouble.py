"""An operator can find what went wrong, and why."""

import asyncio
import re
import traceback
from contextlib import suppress

import openai
import pytest
from playwright.async_api import expect

from oci_proxy.emulator import Script
from tests.support.browser import KEYS, PHONE, button, sign_in
from tests.support.proxy import GROK, LLAMA, until

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def search(page, query, statuses):
    await page.get_by_label("Search errors").fill(query)
    await expect(page.locator("#errors-page")).to_have_attribute("aria-busy", "false")
    await expect(page.locator("#error-list .state")).to_have_text(statuses)


@pytest.mark.parametrize(
    ("failure", "reason", "fix"),
    [
        ("wrong_compartment", "the compartment is wrong", "compartment_id"),
        ("missing_policy", "No policy allows", "generative-ai-family"),
        ("zero_limit", "limit for a model is zero", "Ask for a higher limit"),
    ],
)
async def test_a_failing_upstream_is_explained_found_and_seen_to_recover(
    start_proxy, start_oci, oci, visit, failure, reason, fix
):
    bad = await start_oci()
    upstreams = [bad.upstream(name="london"), oci.upstream(name="chicago", priority=1)]
    proxy = await start_proxy(upstreams=upstreams, retries={"eject_seconds": 0.05})
    bad.failure = failure
    assert {(await proxy.chat(model=model)).status for model in (LLAMA, GROK) * 3} == {200}
    page = await visit(proxy.url)
    card = page.locator("#upstreams li", has_text="london")
    await expect(card).to_contain_text(re.compile(f"Down.*{reason}.*{fix}"))
    await card.get_by_role("link", name="See its failed calls").click()
    await expect(page.get_by_label("Search errors")).to_have_value("london")
    await page.set_viewport_size(PHONE)
    await expect(page.locator("#failed-call-list").get_by_text(reason).first).to_be_visible()
    await page.locator("#failed-call-list tbody tr").first.click()
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"london.*{reason}.*chicago"))

    bad.failure = None
    while (await proxy.chat()).headers["x-oci-proxy-upstream"] != "london":
        await asyncio.sleep(0.05)
    await page.goto(f"{proxy.url}/#overview")
    await expect(card.locator(".state")).to_have_text("Healthy")


async def test_an_upstream_that_hangs_is_explained_and_found(start_proxy, oci, visit):
    proxy = await start_proxy(limits={"request_timeout": 1})
    oci.script(Script(hold=asyncio.Event(), times=None))
    impatient = asyncio.create_task(proxy.chat())
    await until(lambda: oci.requests)
    impatient.cancel()
    await asyncio.gather(*(proxy.chat() for _ in range(5)))
    page = await visit(proxy.url)
    await expect(page.locator("#upstreams")).to_contain_text(re.compile("Down.*does not answer them.*status page"))
    await page.get_by_role("link", name="See its failed calls").click()
    await expect(page.locator("#error-list .state")).to_have_text(["504"] * 5)
    await expect(page.locator("#failed-call-list tbody")).to_contain_text(re.compile("Cancelled.*had not answered"))


async def test_a_long_traceback_finds_its_request(proxy, oci, visit):
    oci.script(Script(status=503))
    with pytest.raises(openai.APIError) as raised:
        await proxy.openai.chat.completions.create(model=LLAMA, messages=[{"role": "user", "content": "Hi"}])
    await proxy.chat(messages=5)
    page = await visit(f"{proxy.url}/#errors")
    await expect(page.locator("#error-list tbody tr")).to_have_count(2)
    pasted = "A line of the program's own log\n" * 1000 + "".join(traceback.format_exception(raised.value))
    await page.evaluate("(text) => navigator.clipboard.writeText(text)", pasted)
    await page.get_by_label("Search errors").press("ControlOrMeta+V")
    await expect(page.locator("#error-list .state")).to_have_text(["503"])


async def test_a_status_and_the_words_of_the_details_find_those_errors(start_proxy, oci, visit):
    proxy = await start_proxy(limits={"quota_wait": 0})
    oci.script(Script(status=503, headers={"opc-request-id": "AB429CD/429"}), Script(status=429))
    for fields in ({"model": GROK}, {}, {"messages": 5}):
        await proxy.chat(**fields)
    page = await visit(f"{proxy.url}/#errors")
    for query, statuses in [
        ("429", ["429"]),
        ("AB429CD", ["503"]),
        ("throttles OCI", ["429"]),
        ("'messages' must", ["400"]),
        ("status page grok", ["503"]),
        ("429 grok", []),
    ]:
        await search(page, query, statuses)


async def test_the_operator_reads_the_real_cause_of_a_refusal(start_proxy, visit):
    keys = [KEYS[0], KEYS[1] | {"models": ["meta.*"]}, {"name": "intern", "key": "sk-old", "expires": "2020-01-01"}]
    proxy = await start_proxy(api_keys=keys)
    assert "does not exist" in (await proxy.chat(key="sk-ci", model=GROK)).error["message"]
    await proxy.chat(key="sk-old")
    page = await visit(f"{proxy.url}/#errors")
    await sign_in(page, "sk-admin")
    for name, status, cause in [("ci grok", "404", "not in the models of this key"), ("intern", "401", "expired on")]:
        await search(page, name, [status])
        await expect(page.locator("#error-list td[data-label=Key]")).to_have_text(name.split()[0])
        await page.locator("#error-list tbody tr").click()
        await expect(page.get_by_role("dialog").locator(".notice")).to_contain_text(cause)
        await button(page, "Close").click()


@pytest.mark.parametrize("by", ["pointer", "keyboard"])
async def test_rows_hold_still_under_traffic(proxy, oci, visit, by):
    chosen = (await proxy.chat()).headers["x-request-id"]
    page = await visit(proxy.url, viewport={"width": 1200, "height": 600})
    row = page.locator("#requests tbody tr").first
    await row.scroll_into_view_if_needed()
    await (row.hover() if by == "pointer" else row.get_by_role("button").focus())
    before = await row.bounding_box()
    oci.script(Script(status=503))  # The upstream's card grows, above the rows.
    await proxy.chat()
    await expect(page.locator("#upstreams")).to_contain_text("Degraded")
    assert await row.bounding_box() == pytest.approx(before, abs=1)
    if by == "pointer":
        await page.mouse.down()
        await page.mouse.up()
    else:
        await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog").get_by_role("heading", level=2)).to_have_text(chosen)
    await page.keyboard.press("Escape")
    await button(page, "Paused · show newer").click()
    await expect(page.locator("#requests .state")).to_have_text(["503", "200"])


async def test_quotas_and_their_queues_are_shown(start_proxy, oci, visit):
    proxy = await start_proxy(quotas=[{"model": LLAMA, "requests_per_minute": 1}], limits={"quota_wait": 100})
    await proxy.chat()
    waiting = asyncio.create_task(proxy.chat())
    page = await visit(proxy.url)
    await expect(page.locator("#quota-list td")).to_have_text([LLAMA, "main", "\N{EN DASH}", "1 request", "1"])
    await expect(page.locator("#live")).to_contain_text("1 for quota")
    waiting.cancel()
    with suppress(asyncio.CancelledError):
        await waiting
