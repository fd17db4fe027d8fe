"""Chromium for the console's tests and its picture, and the steps that they share."""

import asyncio
import shutil
from contextlib import asynccontextmanager, suppress

import aiohttp
from playwright.async_api import async_playwright, expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
KEYS = [{"name": "ops", "key": "sk-admin", "admin": True}, {"name": "ci", "key": "sk-ci"}]
PAGES = ("Overview", "Usage", "Errors", "Batches", "Keys", "Audit", "Models", "Playground")
MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 320, "height": 640}


@asynccontextmanager
async def running_browser():
    expect.set_options(timeout=20_000)
    async with async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS, env={})
        yield browser
        await browser.close()


class Wire:
    """Stands between the browser and the proxy, to do to its sockets what a frozen or a killed process does."""

    def __init__(self):
        self.target, self.is_dead = None, False
        self._flowing, self._writers = asyncio.Event(), set()
        self._flowing.set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.kill()

    def freeze(self):
        self._flowing.clear()

    def kill(self):
        self.is_dead = True
        self._flowing.set()
        for writer in self._writers:
            writer.transport.abort()

    def revive(self):
        self.is_dead = False
        self._flowing.set()

    async def _relay(self, reader, writer):
        if self.is_dead:
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target.port)
        self._writers |= {writer, far_writer}
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                writer.write(data)
        writer.close()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def go(page, name):
    await page.get_by_role("navigation").get_by_role("link", name=name).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(name)
    await expect(page.locator(f"#{name.lower()}-page")).to_have_attribute("aria-busy", "false")


async def sign_in(page, key):
    await expect(page.get_by_label("Admin key")).to_be_focused()
    await page.keyboard.type(key)
    await page.keyboard.press("Enter")


async def sign_on(page, url, provider, name, groups):
    async def consent(route):
        """Stands in for the provider's own form, which loads a style sheet from elsewhere."""
        there = (await route.fetch(url=f"{url}/auth/login?here", max_redirects=0)).headers["location"]
        async with aiohttp.ClientSession() as http:
            await http.put(f"{provider.url}/users/{name}", json={"email": name, "groups": groups})
            back = (await http.post(there, data={"sub": name}, allow_redirects=False)).headers["Location"]
        await route.fulfill(status=302, headers={"Location": back})

    await page.route("**/auth/login*", consent)
    await page.get_by_role("link", name="Sign in with single sign-on").click()


async def say(page, text, model=None):
    await expect(page.locator("select[name=model] option")).not_to_have_count(0)
    if model:
        await page.locator("select[name=model]").select_option(model)
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def finished(page, replies):
    await expect(page.locator(".reply[aria-busy=false]")).to_have_count(replies)
    return page.locator(".reply").last


async def copied(page, name):
    await page.get_by_role("button", name=name).click()
    await expect(page.get_by_role("button", name="Copied")).to_be_visible()
    return await page.evaluate("navigator.clipboard.readText()")
