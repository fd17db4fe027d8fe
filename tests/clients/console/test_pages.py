"""Each page of the console in real Chromium."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from playwright.async_api import expect

from oci_proxy.emulator import Script
from tests.support.browser import KEYS, MARKUP, PAGES, PHONE, copied, finished, go, say, sign_in
from tests.support.proxy import LLAMA, LLAMA_VISION

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_signing_in_and_out(start_proxy, visit):
    proxy = await start_proxy(api_keys=KEYS)
    page = await visit(f"{proxy.url}/#usage")
    for key, problem in [("wrong ключ", "The API key is not valid."), ("sk-ci", "That key is not an admin key.")]:
        await sign_in(page, key)
        await expect(page.get_by_role("alert")).to_have_text(problem)
    await sign_in(page, " sk-admin ")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Usage")
    await page.reload()
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Admin key")).to_be_focused()
    assert "sk-admin" not in await page.evaluate("JSON.stringify([sessionStorage, localStorage, location.href])")


async def test_the_overview_follows_traffic_and_outlasts_an_outage(proxy, oci, visit):
    page = await visit(proxy.url)
    await expect(page.locator("#requests")).to_contain_text("No requests yet")
    await expect(page.locator("#upstreams .state")).to_have_text("Idle")
    await proxy.chat(stream=True)
    oci.script(Script(status=429))
    await proxy.chat()
    await expect(page.locator("#requests .state")).to_have_text(["429", "200"])
    await expect(page.locator("#live")).to_contain_text("Errors50%")
    await expect(page.locator("#upstreams")).to_contain_text(re.compile("Degraded.*throttles"))

    await page.route("**/api/overview", lambda route: route.abort())
    await expect(page.get_by_role("alert")).to_contain_text("The proxy does not answer.")
    await page.unroute("**/api/overview")
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_an_error_is_found_by_its_id_with_the_keyboard_alone(proxy, oci, visit):
    oci.script(Script(status=503))
    failed = await proxy.chat()
    await proxy.chat(messages=5)
    page = await visit(proxy.url)
    await expect(page.get_by_role("navigation")).to_be_visible()
    for key in ("Tab", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("#error-list tbody tr")).to_have_count(2)
    for _ in range(len(PAGES) - 1):
        await page.keyboard.press("Tab")
    await page.keyboard.insert_text(failed.error["message"])
    await expect(page.locator("#error-list .state")).to_have_text(["503"])
    for key in ("Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("dialog")).to_contain_text(failed.headers["opc-request-id"])
    await page.keyboard.press("Escape")
    await expect(page.locator("#error-list button")).to_be_focused()


async def test_copied_snippets_run_whatever_the_model_is_called(start_proxy, oci, visit):
    name = 'it\'s a "model", $(really):'
    models = [{"name": name, "model_id": LLAMA}, {"name": "cohere.embed-v4.0"}, {"name": "cohere.rerank-v4.0-fast"}]
    proxy = await start_proxy(api_keys=KEYS, models=models, allow_unlisted_models=False)
    page = await visit(f"{proxy.url}/#models")
    await sign_in(page, "sk-admin")
    runners = {"curl": ["sh", "-c"], "Python": [sys.executable, "-c"], "Node": ["node", "--input-type=module", "-e"]}
    for query, client, expected in [
        *(("really", client, "OCI emulator") for client in runners),
        ("embedding", "Node", "more items"),
        ("rerank", "curl", "relevance_score"),
    ]:
        await page.get_by_label("Filter models").fill(query)
        await expect(page.locator(".model")).to_have_count(1)
        await page.get_by_role("radio", name=client, exact=True).check()
        snippet = await copied(page, re.compile("Copy|Copied"))
        environment = {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "sk-ci"}
        process = await asyncio.create_subprocess_exec(
            *runners[client], snippet, env=environment, cwd=Path(__file__).parents[1], stdout=asyncio.subprocess.PIPE
        )
        assert expected in (await process.communicate())[0].decode(), snippet
        await expect(page.get_by_role("button", name="Copy", exact=True)).to_be_visible()


async def test_a_batch_shows_its_progress(proxy, oci, visit):
    page = await visit(f"{proxy.url}/#batches")
    await expect(page.locator("#batch-list")).to_contain_text("No batches yet")
    params = {"model": LLAMA, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    oci.script(Script(status=400, body={"code": "400", "message": "Not like that."}))
    lines = [{"custom_id": name, "params": params} for name in ("a", "b")]
    batch = (await proxy.post("/v1/messages/batches", {"requests": lines})).json
    assert "id" in batch, batch
    expected = f"{batch['id']}.*Completed.*1 of 2 succeeded · 1 failed"
    await expect(page.locator("#batch-list")).to_contain_text(re.compile(expected))


async def test_the_snippets_say_which_key_they_need(start_proxy, proxy, visit):
    await expect((await visit(f"{proxy.url}/#models")).locator("#snippet-key")).to_contain_text("needs none")
    page = await visit(f"{(await start_proxy(api_keys=KEYS)).url}/#models")
    await sign_in(page, "sk-admin")
    await expect(page.locator("#snippet-key")).to_contain_text("Set OPENAI_API_KEY to a key of this proxy")
    assert "sk-admin" not in await page.content()


async def test_each_word_of_a_model_filter_matches_separately(start_proxy, visit):
    names = [LLAMA, LLAMA_VISION, "meta.llama-3.1-405b-instruct", "xai.grok-tts"]
    page = await visit(f"{(await start_proxy(models=[{'name': name} for name in names])).url}/#models")
    for query, expected in [
        ("llama 4", [LLAMA_VISION]),
        ("70B  Llama", [LLAMA]),
        ("image", [LLAMA_VISION]),
        ("llama 3", [LLAMA, names[2]]),
        ("llama speech", []),
        ("vision", [LLAMA_VISION]),
        ("audio", [names[3]]),
    ]:
        await page.get_by_label("Filter models").fill(query)
        await expect(page.locator(".model strong")).to_have_text(expected)
    await expect(page.locator("#snippet")).to_contain_text("/audio/speech")


async def test_names_and_output_stay_text_and_fit_a_phone(start_proxy, oci, visit):
    name = MARKUP + "w" * 90
    proxy = await start_proxy(models=[{"name": name, "model_id": LLAMA, "description": MARKUP}], log_responses=True)
    await proxy.post("/admin/v1/teams", {"name": "red", "models": [name]})
    oci.script(Script(status=400, body={"code": "400", "message": f"No {name}"}))
    await proxy.chat(model=name)
    page = await visit(proxy.url, viewport=PHONE)
    for title in PAGES:
        await go(page, title)
        if title == "Errors":
            await page.locator("#error-list tbody tr").click()
            await expect(page.get_by_role("dialog")).to_contain_text(f"No {MARKUP}")
            await page.get_by_role("button", name="Close").click()
        if title == "Playground":
            await say(page, name)
            await expect(await finished(page, 1)).to_contain_text(f'You said: "{MARKUP}')
        if title != "Batches":
            await expect(page.locator(f"#{title.lower()}-page")).to_contain_text(MARKUP)
        assert await page.locator("main img, dialog img").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth") <= 320, title


async def test_it_follows_the_systems_theme_until_told_otherwise(proxy, visit):
    page = await visit(proxy.url, color_scheme="dark")
    await expect(page.locator("html")).to_have_css("background-color", "rgb(17, 19, 20)")
    await page.get_by_role("button", name="Switch between light and dark").click()
    await page.reload()
    await expect(page.locator("html")).to_have_css("background-color", "rgb(247, 247, 245)")


async def test_it_works_under_a_path_and_with_any_prefix(start_proxy, stack, visit):
    proxy = await start_proxy(prefixes=["/openai"])

    async def forward(request):
        result = await proxy.request(request.method, request.path_qs.removeprefix("/llm"), data=await request.read())
        return web.Response(
            status=result.status, body=result.body, headers={"Content-Type": result.headers["Content-Type"]}
        )

    front = web.Application()
    front.router.add_route("*", "/llm/{rest:.*}", forward)
    url = str((await stack.enter_async_context(Server(front))).make_url("/llm/"))
    page = await visit(f"{url}#models")
    await expect(page.locator("#snippet")).to_contain_text(f"{url}openai/chat/completions")
    await go(page, "Playground")
    await say(page, "Hello")
    await expect(await finished(page, 1)).to_contain_text("OCI emulator")
    await go(page, "Usage")
    await expect(page.locator("#usage-keys")).to_contain_text("anonymous")
