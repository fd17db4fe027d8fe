"""Keys, teams, the audit log and single sign-on."""

import re

import pytest
from playwright.async_api import expect

from tests.support.browser import KEYS, button, copied, go, sign_in, sign_on
from tests.support.proxy import GROK, LLAMA
from tests.support.sso import CLIENT, running_provider

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def submit(page, verb, fields=()):
    dialog = page.get_by_role("dialog")
    for label, value in dict(fields).items():
        await dialog.get_by_label(re.compile(f"^{label}")).fill(value)
    await button(dialog, verb).click()


async def take_secret(page):
    await expect(page.locator(".secret")).to_be_visible()
    await page.mouse.click(2, 2)  # A stray click must not close it.
    secret = await copied(page, "Copy")
    await button(page, "Done").click()
    await expect(page.locator(".secret")).to_have_count(0)
    assert secret not in await page.content()
    return secret


async def test_a_team_and_a_key_are_made_edited_rotated_deleted_and_audited(start_proxy, visit):
    proxy = await start_proxy(api_keys=KEYS)
    page = await visit(f"{proxy.url}/#keys")
    await sign_in(page, "sk-admin")
    await expect(page.locator("#key-list tr", has_text="ops")).to_contain_text("Set in the config")
    await button(page, "New team").click()
    await submit(page, "Create", {"Name": "red", "Budget in tokens": "5000"})
    await expect(page.locator("#team-list")).to_contain_text("0 of 5,000 tokens this month")

    await button(page, "New key").click()
    await page.get_by_role("dialog").get_by_role("combobox", name="Team").select_option("red")
    await submit(page, "Create", {"Name": "ci", "Models": "meta.*, cohere.*", "Expires": "2099-01-02T03:04"})
    await expect(page.get_by_role("alert")).to_contain_text("ci")
    await submit(page, "Create", {"Name": "bot"})
    secret = await take_secret(page)
    assert [(await proxy.chat(key=secret, model=model)).status for model in (LLAMA, GROK)] == [200, 404]

    await button(page, "Edit bot").click()
    await proxy.request("PATCH", "/admin/v1/keys/bot", key="sk-admin", json={"max_concurrent": 7})
    await submit(page, "Save", {"Models": "", "Requests per minute": "90"})
    await expect(page.locator("#key-list tr", has_text="bot")).to_contain_text("red90 requests/min · 7 in flight")
    await expect(button(page, "Edit bot")).to_be_focused()
    assert (await proxy.get("/admin/v1/keys/bot", key="sk-admin")).json["expires"].startswith("2099-01-02T03:04")

    await button(page, "Rotate bot").click()
    await page.get_by_label("The old secret still works for").select_option("0")
    await submit(page, "Rotate")
    rotated = await take_secret(page)
    assert [(await proxy.chat(key=key, model=GROK)).status for key in (secret, rotated)] == [401, 200]

    await button(page, "Delete red").click()
    await submit(page, "Delete")
    await expect(page.get_by_role("alert")).to_contain_text("key")
    await button(page, "Cancel").click()
    await button(page, "Delete bot").click()
    await submit(page, "Delete")
    await expect(page.locator("#key-list")).not_to_contain_text("bot")
    assert (await proxy.chat(key=rotated)).status == 401

    await go(page, "Audit")
    await page.get_by_label("Name of a key").fill("bot")
    verbs = ["Deleted", "Rotated", "Changed", "Changed", "Created"]
    await expect(page.locator("#audit-list td.title")).to_have_text([f"{verb} key bot" for verb in verbs])
    await expect(page.locator("#audit-list")).to_contain_text(re.compile("ops.*requests_per_minute none → 90"))


async def test_the_first_key_is_made_by_keyboard_and_does_not_lock_its_maker_out(proxy, visit):
    page = await visit(f"{proxy.url}/#keys")
    await expect(page.locator("#key-list")).to_contain_text("No keys yet")
    await button(page, "New key").press("Enter")
    await page.keyboard.type("boss\n")
    await expect(button(page, "Copy")).to_be_focused()
    await page.keyboard.press("Escape")
    await expect(page.locator("#key-list")).to_contain_text("bossadmin")
    await expect(page.locator("#who")).to_have_text("boss")
    assert (await proxy.chat()).status == 401


async def test_a_person_signs_in_and_has_only_their_own_usage_and_keys(start_proxy, stack, wire, visit):
    provider = stack.enter_context(running_provider())
    sso = {"issuer": provider.url, "client_id": CLIENT, "client_secret": "secret", "public_url": wire.url}
    sso |= {"teams": {"research": "red"}, "admin_groups": ["it"]}
    wire.target = proxy = await start_proxy(sso=sso, teams=[{"name": "red"}], api_keys=KEYS)
    await proxy.chat(key="sk-ci", model=GROK)

    async def sign_in_as(name, groups):
        page = await visit(wire.url)
        await sign_on(page, wire.url, provider, name, groups)
        return page

    await expect((await sign_in_as("eve", ["other"])).get_by_role("alert")).to_contain_text("Single sign-on failed")

    page = await sign_in_as("ann", ["research"])
    await expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Usage", "Keys", "Models"])
    await go(page, "Keys")
    await button(page, "New key").click()
    await submit(page, "Create", {"Name": "laptop"})
    assert (await proxy.chat(key=await take_secret(page))).status == 200
    await expect(page.locator("#key-list strong")).to_have_text(["ann:laptop"])
    await page.goto(f"{wire.url}/#errors")
    await expect(page.locator("#usage-keys td.title")).to_have_text(["ann:laptop"])
    await expect(page.locator("#usage-models td.title")).to_have_text([LLAMA])

    admin = await sign_in_as("bob", ["it"])
    await go(admin, "Keys")
    await button(admin, "Remove ann").click()
    await submit(admin, "Remove")
    await expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    await button(admin, "Sign out").click()
    await expect(admin.get_by_role("link", name="Sign in with single sign-on")).to_be_focused()
