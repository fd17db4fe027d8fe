"""One browser serves all of a process's tests, so they and their servers share one event loop."""

import re
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from tests.support.browser import CHROMIUM, Wire, running_browser

async_fixture = pytest_asyncio.fixture(loop_scope="session")


@pytest.fixture
def transport():
    return "thread"


@async_fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@async_fixture
async def oci(start_oci):
    return await start_oci()


@async_fixture
async def proxy(start_proxy):
    return await start_proxy()


@async_fixture
async def wire(stack):
    return await stack.enter_async_context(Wire())


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    async with running_browser() as browser:
        yield browser


@async_fixture
async def visit(browser, stack):
    """Opens an address. The test fails on a script error, a breach of the page's policy or a request to elsewhere."""
    problems, pages = [], []

    async def visit(url, **options):
        pages.append(page := await browser.new_page(permissions=["clipboard-read", "clipboard-write"], **options))
        home = url.partition("#")[0]
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: re.search("Policy|Trusted", line.text) and problems.append(line.text))
        page.on("request", lambda request: request.url.startswith(home) or problems.append(request.url))
        await page.goto(url)
        return page

    yield visit
    for page in pages:
        await page.close()
    assert problems == []
