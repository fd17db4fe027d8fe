"""The playground keeps what is typed, sends only what is meant, and says what it knows."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from oci_proxy.emulator import Script
from tests.support.browser import MARKUP, button, copied, finished, say
from tests.support.proxy import GPT_OSS, GROK, LLAMA, until

pytestmark = pytest.mark.asyncio(loop_scope="session")


def answering(text, reason="stop"):
    message = {"role": "ASSISTANT", "content": [{"type": "TEXT", "text": text}]}
    return Script(events=[{"index": 0, "message": message}, {"index": 0, "finishReason": reason}])


def history(oci):
    messages = oci.requests[-1].json["chatRequest"]["messages"]
    return [(one["role"], "".join(part["text"] for part in one.get("content") or [])) for one in messages]


async def test_the_playground_reasons_calls_a_tool_and_shows_the_exact_request(proxy, oci, visit):
    page = await visit(f"{proxy.url}/#models")
    await page.get_by_role("radio", name=GPT_OSS).check()
    await page.get_by_role("button", name="Try in the playground").click()
    await expect(page.locator("select[name=model]")).to_have_value(GPT_OSS)
    await page.get_by_text("Options", exact=True).click()
    await page.get_by_label("Tools, as JSON").fill("{oops")
    await say(page, 'Weather in "Oslo, {N}"?')
    await expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    await page.get_by_label("Tools, as JSON").clear()
    await page.get_by_role("button", name="Use an example tool").click()
    await page.get_by_role("button", name="Send").click()

    reply = await finished(page, 1)
    await expect(reply).to_contain_text(re.compile(r"thinking it over.*get_weather\(\{.*first\stoken\s\d.*\d\sout"))
    assert await copied(page, "Copy exact body") == oci.requests[-1].body.decode()
    assert await page.locator("#sent pre").text_content() == json.dumps(oci.requests[-1].json, indent=2)
    await page.get_by_label("Result of get_weather").fill("Snow")
    await button(page, "Send result").click()
    await expect(await finished(page, 2)).to_contain_text("The tools said: Snow")


async def test_the_playground_stops_a_stream_and_survives_failures(proxy, oci, visit):
    page = await visit(f"{proxy.url}/#playground")
    oci.script(Script(after=4, end="hang"))
    await say(page, "Go on", LLAMA)
    await expect(page.locator(".reply[aria-busy=true]")).to_contain_text("This is")
    await page.get_by_role("button", name="Stop").click()
    await expect(await finished(page, 1)).to_contain_text("stopped")
    await until(lambda: oci.requests[-1].abandoned)

    await page.get_by_role("button", name="New chat").click()
    oci.script(Script(status=400, body={"code": "400", "message": "Not like that."}))
    await say(page, "Refuse this")
    await expect(await finished(page, 1)).to_contain_text("Not like that.")
    await expect(page.locator("#sent pre")).to_contain_text("Refuse this")
    await expect(page.get_by_label("Message")).to_have_value("Refuse this")
    await page.keyboard.press("Enter")
    await expect(await finished(page, 2)).to_contain_text('You said: "Refuse this"')
    assert len(oci.requests[-1].json["chatRequest"]["messages"]) == 1


async def test_a_cut_stream_is_not_history_and_any_turn_can_be_retried_edited_or_deleted(proxy, oci, visit):
    page = await visit(f"{proxy.url}/#playground")
    oci.script(Script(after=4, end="reset", interval=0.05))
    await say(page, "One", LLAMA)
    await expect(await finished(page, 1)).to_contain_text(re.compile("This is.*left out of later requests"))
    await say(page, "Two")
    await finished(page, 2)
    assert "This is" not in str(history(oci)) and "One" in str(history(oci))

    first, asked = page.locator(".reply").first, page.locator(".asked").first
    await button(first, "Retry").click()
    await expect(first).to_contain_text('You said: "One"')
    await finished(page, 2)
    assert history(oci) == [("USER", "One")]

    for turn, text in [(asked, "Uno"), (first, "Edited")]:
        await button(turn, "Edit").click()
        await expect(turn.get_by_label("Text of this turn")).to_be_focused()
        await turn.get_by_label("Text of this turn").fill(text)
        await button(turn, "Save").click()
    await button(page.locator(".asked").last, "Retry").click()
    await until(lambda: len(oci.requests) == 4)
    assert history(oci) == [("USER", "Uno"), ("ASSISTANT", "Edited"), ("USER", "Two")]

    await finished(page, 2)
    await button(asked, "Delete").dblclick()
    await expect(page.locator(".said")).to_have_text(["Two"])
    await finished(page, 2)
    await button(page, "Undo delete").click()
    await expect(page.locator(".said")).to_have_text(["Uno", "Two"])


async def test_each_paragraph_has_its_own_direction(proxy, oci, visit):
    page = await visit(f"{proxy.url}/#playground")
    oci.script(answering("Python هي لغة برمجة سهلة.\n\nThe word سلام means peace.\n\n- أستخدم Linux كل يوم"))
    await say(page, "OCI ما هي خدمة", LLAMA)
    reply = await finished(page, 1)
    await expect(reply.locator(".prose li")).to_have_count(1)
    directions = "all => all.map((one) => getComputedStyle(one).direction)"
    assert await reply.locator(".prose p").evaluate_all(directions) == ["rtl", "ltr", "rtl"]
    assert await page.locator(".said .line").evaluate_all(directions) == ["rtl"]


async def test_markdown_is_formatted_and_never_becomes_markup_of_its_own(proxy, oci, visit):
    code = "if a < b:\n    print('<b>')"
    text = (
        f"# Title\n\n**Bold** and `x < y` {MARKUP}\n\n3. three\n4. four\n\n```python\n{code}\n```\n\n"
        "| a | b |\n|---|---|\n| 1 | 2 |\n\n![chart](http://127.0.0.1:9/x.png) [bank](https://example.com/) "
        "[run](javascript:alert(1)) [here](/auth/login)\n\n<script>alert(1)</script>"
    )
    page = await visit(f"{proxy.url}/#playground")
    oci.script(answering(text))
    await say(page, "Show off", LLAMA)
    prose = (await finished(page, 1)).locator(".prose")
    for selector, expected in [("h4", ["Title"]), ("strong", ["Bold"]), ("ol[start='3'] li", ["three", "four"])]:
        await expect(prose.locator(selector)).to_have_text(expected)
    await expect(prose.locator("td")).to_have_text(["1", "2"])
    await expect(prose.locator("a")).to_have_text(["Image: chart", "bank"])
    for literal in (MARKUP, "<script>alert(1)</script>", "bank (example.com)"):
        await expect(prose).to_contain_text(literal)
    assert await prose.locator("img, script, b").count() == 0
    assert await copied(page, re.compile("^Copy$")) == code


async def test_each_reply_keeps_its_model_and_body_and_the_tab_keeps_all(proxy, oci, visit):
    page = await visit(f"{proxy.url}/#playground")
    for count, (text, model) in enumerate([("One", LLAMA), ("Two", GROK)], 1):
        await say(page, text, model)
        await finished(page, count)
    await page.get_by_label("Message").fill("Half a thou")
    await page.reload()
    await expect(page.locator(".reply")).to_contain_text([LLAMA, GROK])
    await expect(page.get_by_label("Message")).to_have_value("Half a thou")
    await expect(page.locator("select[name=model]")).to_have_value(GROK)
    for at, request in enumerate(oci.requests):
        await button(page.locator(".reply").nth(at), "Request").click()
        assert json.loads(await page.locator("#sent pre").text_content()) == request.json

    oci.script(Script(after=4, end="hang"))
    await say(page, "Three")
    await expect(page.locator(".reply[aria-busy=true]")).not_to_contain_text("waiting")
    await page.reload()
    await expect(await finished(page, 3)).to_contain_text("reloaded before the reply ended")
    await button(page, "New chat").click()
    await button(page, "Undo new chat").click()
    await finished(page, 3)


async def test_double_clicks_and_typing_while_waiting_send_nothing_by_surprise(proxy, oci, visit):
    page = await visit(f"{proxy.url}/#playground")
    message = page.get_by_label("Message")
    await page.locator("select[name=model]").select_option(LLAMA)
    oci.script(Script(after=4, end="hang"))
    await message.fill("One")
    await button(page, "Send").dblclick()
    await expect(page.locator(".reply[aria-busy=true]")).to_contain_text("This is")
    await say(page, "Two")
    await expect(page.get_by_role("alert")).to_contain_text("still arriving")
    await button(page, "Stop").dblclick()
    await finished(page, 1)
    await expect(message).to_have_value("Two")
    await expect(page.locator(".said")).to_have_text(["One"])

    await page.get_by_text("Options", exact=True).click()
    await page.get_by_label("Max tokens").press("Enter")
    await expect(message).to_have_value("Two")
    assert len(oci.requests) == 1


async def test_own_tools_are_kept_and_a_message_never_becomes_a_tools_result(proxy, oci, visit):
    page = await visit(f"{proxy.url}/#playground")
    await page.get_by_text("Options", exact=True).click()
    tools, own = page.get_by_label("Tools, as JSON"), '{"type": "function", "function": {"name": "mine"}}'
    await tools.fill("[{half")
    await button(page, "Use an example tool").click()
    await expect(tools).to_have_value("[{half")
    for typed in (own, f"[{own}]"):
        await tools.fill(typed)
        for _ in range(2):
            await button(page, "Use an example tool").click()
        assert [tool["function"]["name"] for tool in json.loads(await tools.input_value())] == ["mine", "get_weather"]

    oci.script(Script(hold=(hold := asyncio.Event())))
    await say(page, "Call it", LLAMA)
    await page.keyboard.type("Never mind")
    hold.set()
    await expect((await finished(page, 1)).locator(".call")).to_be_visible()
    await page.keyboard.press("Enter")
    await finished(page, 2)
    assert {role for role, _ in history(oci)} == {"USER"} and "Never mind" in history(oci)[-1][1]


async def test_it_says_what_is_known_when_the_proxy_dies(proxy, oci, wire, visit):
    wire.target = proxy
    page = await visit(f"{wire.url}/#playground")
    oci.script(Script(hold=asyncio.Event()))
    await say(page, "Hello", LLAMA)
    await until(lambda: oci.requests)
    wire.kill()
    await finished(page, 1)
    await expect(page.locator("#sent")).to_contain_text("OCI may have received the request")

    wire.revive()
    await page.get_by_text("Options", exact=True).click()
    await page.get_by_label("Tools, as JSON").fill("[5]")
    await say(page, "Hello")
    await expect(page.locator("#sent")).to_contain_text("The proxy refused the request, so nothing was sent.")
    assert len(oci.requests) == 1


@pytest.mark.parametrize(("reason", "why"), [("length", "reached its token limit"), ("stop", "without any text")])
async def test_an_empty_reply_says_why(proxy, oci, visit, reason, why):
    page = await visit(f"{proxy.url}/#playground")
    oci.script(answering("", reason))
    await say(page, "Think hard", GPT_OSS)
    await expect(await finished(page, 1)).to_contain_text(why)
