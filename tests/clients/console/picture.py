"""Takes the manual's picture of the console, or with a folder as its argument every page in three looks.

The requests are real ones to the emulator. They are sent within seconds, and the charts spread them over five minutes.
"""

import asyncio
import math
import random
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import structlog

from oci_proxy.emulator import Emulator, Identity, Script
from oci_proxy.server.context import PEERS
from oci_proxy.telemetry.traffic import STEP, STEPS, Traffic
from tests.support.browser import PAGES, Wire, button, finished, go, running_browser, say, sign_in, sign_on
from tests.support.proxy import GPT_OSS, GROK, LLAMA, running_proxy
from tests.support.sso import CLIENT, running_provider

REGIONS = {"chicago": "us-chicago-1", "frankfurt": "eu-frankfurt-1", "london": "uk-london-1"}
PACE = {"first_token_delay": 0.25, "token_interval": 0.008}
DESKTOP = {"width": 1280, "height": 955}
LOOKS = {
    "light": {"viewport": DESKTOP},
    "dark": {"viewport": DESKTOP, "color_scheme": "dark"},
    "phone": {"viewport": {"width": 360, "height": 740}},
}
SETTINGS = {
    "api_keys": [{"name": "ops", "key": "sk-ops", "admin": True}],
    "discovery": False,
    "models": [{"name": name} for name in (LLAMA, GPT_OSS, GROK, "cohere.embed-v4.0")],
    "prices": {LLAMA: {"input": 0.72, "output": 0.72}, GROK: {"input": 1.25, "output": 2.5}},
    "quotas": [{"model": GROK, "upstream": "chicago", "requests_per_minute": 6000}],
    "cache": {"enabled": True},
}
KEYS = [
    {"name": "support-bot", "team": "support", "priority": "high", "budget": {"cost": 25}},
    {"name": "indexer", "team": "research", "requests_per_minute": 6000, "expires": "2099-01-01"},
    {"name": "notebooks", "team": "research"},
]
MARKDOWN = (
    "## Sorting\n\nUse **`sorted`**:\n\n```python\nsorted(words, key=len)\n```\n\n- It is stable.\n- It copies.\n"
)


async def start_scene(stack, **more):
    identity, state = Identity.generate(), Path(stack.enter_context(tempfile.TemporaryDirectory()), "state.db")
    regions = {
        name: await stack.enter_async_context(Emulator(region=region, identity=identity, **PACE))
        for name, region in REGIONS.items()
    }
    upstreams = [oci.upstream(name=name) for name, oci in regions.items()]
    settings = SETTINGS | more | {"upstreams": upstreams, "state": str(state)}
    proxy = await stack.enter_async_context(running_proxy(settings))
    for name, tokens in [("support", 5_000_000), ("research", 400_000)]:
        await proxy.post("/admin/v1/teams", {"name": name, "budget": {"tokens": tokens}}, key="sk-ops")
    secrets = [(await proxy.post("/admin/v1/keys", key, key="sk-ops")).json["key"] for key in KEYS]
    return proxy, regions, secrets


async def send_traffic(proxy, secrets, failing, count):
    """Returns what was settled in each step of the charts."""
    chance, steps = random.Random(1), []
    proxy.gateway.observers.append(note := lambda caller, record: steps[-1].append((caller, record)))

    async def ask():
        fields = {"model": chance.choice([LLAMA, LLAMA, GPT_OSS, GROK]), "stream": chance.random() < 0.6}
        text = "word " * chance.randrange(50, 900)
        if (roll := chance.random()) < 0.12:
            text, fields = "What are your opening hours?", fields | {"temperature": 0}
        elif roll > 0.985:
            fields["temperature"] = "warm"
        await proxy.chat(text, key=chance.choice(secrets), **fields)

    for step in range(count):
        steps.append([])
        failing.failure = "missing_policy" if step > count - 5 else None
        await asyncio.gather(*(ask() for _ in range(round(6 + 2 * math.sin(step / 7) + 3 * chance.random()))))
    proxy.gateway.observers.remove(note)
    return steps


def spread_out(proxy, steps):
    now = time.time()
    times = (now - (len(steps) - 1 - at) * STEP for at, step in enumerate(steps) for _ in step)
    traffic = Traffic(lambda: next(times))
    for step in steps:
        for caller, record in step:
            traffic.observe(caller, record, proxy.gateway.settings)
    proxy.app[PEERS].answers |= {"traffic": traffic.report, "errors": traffic.find_errors}


async def start_batch(proxy, key):
    line = (
        '{"custom_id": "%d", "method": "POST", "url": "/v1/chat/completions", "body": {"model": "%s", "messages": %s}}'
    )
    lines = [line % (at, LLAMA, '[{"role": "user", "content": "Hi"}]' if at % 9 else "[]") for at in range(30)]
    form = aiohttp.FormData({"purpose": "batch"})
    form.add_field("file", "\n".join(lines).encode(), filename="lines.jsonl")
    file = (await proxy.request("POST", "/v1/files", data=form, key=key)).json
    batch = {"input_file_id": file.get("id"), "endpoint": "/v1/chat/completions", "completion_window": "24h"}
    await proxy.post("/v1/batches", batch, key=key)


async def take_all(page, regions, prefix):
    await page.locator("#sign-in").wait_for()
    await page.screenshot(path=f"{prefix}-sign-in.png")
    await page.get_by_label("Admin key").focus()
    await sign_in(page, "sk-ops")
    for name in PAGES:
        await go(page, name)
        if name == "Playground":
            message = {"role": "ASSISTANT", "content": [{"type": "TEXT", "text": MARKDOWN}]}
            for oci in regions.values():
                oci.scripts.clear()
                oci.script(Script(events=[{"index": 0, "message": message}, {"index": 0, "finishReason": "stop"}]))
            await say(page, "How do I sort words by length?", LLAMA)
            await (await finished(page, 1)).locator("h4").wait_for()
        await page.screenshot(path=f"{prefix}-{name.lower()}.png", full_page=True)
        if name in ("Errors", "Keys"):
            await (page.locator("#errors-page tbody tr").last if name == "Errors" else button(page, "New key")).click()
            await page.screenshot(path=f"{prefix}-{name.lower()}-dialog.png")
            await button(page, "Close").click()


async def take_stale(page, wire, prefix):
    await go(page, "Overview")
    wire.freeze()
    await page.get_by_role("alert").wait_for()
    await page.screenshot(path=f"{prefix}-stale.png")
    wire.revive()


async def take_members(page, proxy, prefix):
    await go(page, "Keys")
    await button(page, "New key").click()
    await page.keyboard.type(f"{Path(prefix).name}\n")
    await proxy.chat(key=await page.locator(".secret").inner_text())
    await page.screenshot(path=f"{prefix}-member-secret.png")
    await button(page, "Done").click()
    for name in ("Usage", "Keys", "Models"):
        await go(page, name)
        await page.screenshot(path=f"{prefix}-member-{name.lower()}.png", full_page=True)


async def take_manuals(stack, browser):
    proxy, regions, secrets = await start_scene(stack)
    steps = await send_traffic(proxy, secrets, regions["london"], STEPS)
    page = await browser.new_page(viewport=DESKTOP, device_scale_factor=1.5)
    await page.goto(proxy.url)
    spread_out(proxy, steps)
    await sign_in(page, "sk-ops")
    await go(page, "Overview")
    await page.mouse.move(0, 0)
    await page.screenshot(path="docs/console.png")


async def take_every_look(stack, browser, folder):
    wire, provider = await stack.enter_async_context(Wire()), stack.enter_context(running_provider())
    sso = {"issuer": provider.url, "client_id": CLIENT, "client_secret": "secret", "public_url": wire.url}
    proxy, regions, secrets = await start_scene(stack, sso=sso | {"teams": {"research": "research"}})
    wire.target = proxy
    steps = await send_traffic(proxy, secrets, regions["london"], 8)
    await start_batch(proxy, secrets[1])
    for look, options in LOOKS.items():
        async with await browser.new_page(**options) as page:
            await page.goto(wire.url)
            spread_out(proxy, steps)
            await take_all(page, regions, f"{folder}/{look}")
            await take_stale(page, wire, f"{folder}/{look}")
        async with await browser.new_page(**options) as page:
            await page.goto(wire.url)
            await sign_on(page, wire.url, provider, "member@example.com", ["research"])
            await take_members(page, proxy, f"{folder}/{look}")


async def main(folder=None):
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    async with AsyncExitStack() as stack:
        browser = await stack.enter_async_context(running_browser())
        await (take_every_look(stack, browser, folder) if folder else take_manuals(stack, browser))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
