"""Media that a model cannot take: stand-ins, the text of PDFs, and the model that takes over."""

import asyncio
import base64

import pytest

from oci_proxy.core.errors import ConfigError
from oci_proxy.emulator import Switches
from oci_proxy.gateway import pdfs
from tests.support.chat import PNG, calling, result, sent, user
from tests.support.pdf import pdf_url
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_OSS, GROK, LLAMA, LLAMA_VISION

CALL = calling(("a", "look", "{}"))
SEEN = {"role": "assistant", "content": "Seen."}


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture(autouse=True)
def _strict(oci):
    oci.switches = Switches.strict()


@pytest.fixture
def processes(monkeypatch):
    """The commands of the processes that the proxy starts."""
    started, start = [], asyncio.create_subprocess_exec
    monkeypatch.setattr(asyncio, "create_subprocess_exec", lambda *a, **k: (started.append(a), start(*a, **k))[1])
    return started


def image(url=PNG):
    return {"type": "image_url", "image_url": {"url": url}}


def file(url):
    return {"type": "file", "file": {"filename": "tides.pdf", "file_data": url}}


def parts(oci, at=-1):
    return sent(oci)["messages"][at]["content"]


def notice(reply):
    assert reply.status == 200, reply.body
    return reply.headers.get("x-oci-proxy-adjusted")


async def test_a_screenshot_in_a_result_becomes_a_stand_in(proxy, oci):
    shot = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]}
    turns = [user("Look"), call, user([{"type": "tool_result", "tool_use_id": "a", "content": [shot]}])]
    for later in ([], [user("Skip the picture")]):
        reply = await proxy.post("/v1/messages", {"model": GPT_OSS, "max_tokens": 99, "messages": turns + later})
        assert notice(reply) == "messages.image=omitted"
        stand_in = "[The image here (image/png) was left out, because this model cannot take image input.]"
        assert parts(oci, 2) == [{"type": "TEXT", "text": stand_in}]


async def test_media_that_the_user_cannot_take_back_never_ends_a_conversation(proxy, oci):
    sound = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    for model, turns, words in (
        (LLAMA, [user([image()]), user("Skip it")], "cannot take image input"),
        (LLAMA, [user([image()]), CALL, result("a", "9")], "cannot take image input"),
        (LLAMA, [user("Look"), CALL, result("a", "See the next message"), user([image()])], "cannot take image input"),
        (COHERE, [user([sound]), SEEN, user("Next")], "audio/wav"),
        (LLAMA_VISION, [user([image("https://example.com/a.png")]), SEEN, user("Next")], "(https://example.com/a.png)"),
        (GROK, [user("Look"), CALL, result("a", [image("data:image/tiff;base64,AAAA")])], "the type image/tiff"),
    ):
        assert notice(await proxy.chat(model=model, messages=turns)).endswith("=omitted")
        assert words in oci.requests[-1].body.decode()


async def test_the_latest_image_is_kept_where_only_one_is_taken(proxy, oci):
    model, newer = "meta.llama-3.2-90b-vision-instruct", "data:image/png;base64,AAAA"
    assert notice(await proxy.chat(model=model, messages=[user([image()]), SEEN, user([image(newer)])]))
    assert (parts(oci, 0)[0]["type"], parts(oci)[0]["imageUrl"]["url"]) == ("TEXT", newer)
    assert "2 images" in (await proxy.chat([image(), image()], model=model)).error["message"]


async def test_media_in_the_newest_message_is_refused_with_the_models_that_the_key_may_use(start_proxy, oci):
    keys = [
        {"name": "some", "key": "k" * 20, "models": [LLAMA, GROK]},
        {"name": "one", "key": "o" * 20, "models": [LLAMA]},
    ]
    proxy = await start_proxy(models=[{"name": name} for name in (LLAMA, GPT_OSS, GEMINI, GROK)], api_keys=keys)
    reply = await proxy.chat([image()], key="k" * 20)
    assert (reply.status, reply.error["code"], oci.requests) == (400, "unsupported_content", [])
    assert f"to a model that takes it: {GROK}." in reply.error["message"]
    assert "No listed model that you may use" in (await proxy.chat([image()], key="o" * 20)).error["message"]


async def test_a_model_may_name_another_for_media_within_what_the_key_may_use(start_proxy):
    keys = [{"name": "all", "key": "k" * 20}, {"name": "one", "key": "o" * 20, "models": [GPT_OSS]}]
    proxy = await start_proxy(models=[{"name": GPT_OSS, "media_model": GEMINI}, {"name": GEMINI}], api_keys=keys)
    screenshot = [user("Look"), CALL, result("a", [image()])]
    for key, turns, served_by in (
        ("k", [user([image()])], GEMINI),
        ("k", screenshot, GEMINI),
        ("k", [user([file(pdf_url(""))])], GEMINI),
        ("k", [user([file(pdf_url("Low tide"))])], GPT_OSS),
        ("k", [*screenshot, SEEN, user("Next")], GPT_OSS),
        ("o", screenshot, GPT_OSS),
    ):
        reply = await proxy.chat(model=GPT_OSS, messages=turns, key=key * 20)
        assert (reply.headers["x-oci-proxy-model"], f"model={GEMINI}" in notice(reply)) == (
            served_by,
            served_by == GEMINI,
        )
    assert (await proxy.chat([image()], model=GPT_OSS, key="o" * 20)).status == 400


async def test_a_web_address_goes_in_the_documented_form(proxy, oci):
    photo, paper = "https://example.com/a.PNG?v=1.2", "https://example.com/paper"
    await proxy.chat([image(photo), {"type": "file", "file": {"file_url": paper}}], model=GEMINI)
    assert parts(oci) == [
        {"type": "IMAGE", "imageUrl": {"url": f"data:image/png;uri,{photo}"}},
        {"type": "DOCUMENT", "documentUrl": {"url": f"data:application/pdf;uri,{paper}"}},
    ]
    assert not notice(await proxy.chat([image(f"data:image/png;uri,{photo}")], model=COHERE_VISION))
    assert parts(oci)[0]["imageUrl"]["url"] == photo


async def test_a_pdf_becomes_its_text_by_page_and_is_read_once(proxy, oci, processes):
    pdf = pdf_url("Low tide at noon", "", "High tide at six", password="")
    text = "[PDF page 1 of 3]\nLow tide at noon\n\n[PDF page 2 of 3]\n(This page has no text.)\n\n"
    text += "[PDF page 3 of 3]\nHigh tide at six"
    await proxy.chat([file(pdf)], model=GEMINI)
    assert (parts(oci)[0]["documentUrl"]["url"], processes) == (pdf, [])
    for reply in await asyncio.gather(*(proxy.chat([file(pdf)], model=model) for model in (LLAMA, GROK, GPT_OSS))):
        assert (notice(reply), parts(oci)[0]["text"]) == ("messages.document=text", text)
    await proxy.chat(model=COHERE, messages=[user("Read"), CALL, result("a", [file(pdf)])])
    assert sent(oci)["toolResults"][0]["outputs"] == [{"output": text}]
    source = {"type": "base64", "media_type": "application/pdf", "data": pdf.partition(",")[2]}
    asked = {"model": LLAMA, "messages": [user([{"type": "document", "source": source}])]}
    assert (await proxy.post("/v1/messages/count_tokens", asked)).json["input_tokens"] < 100
    assert len(processes) == 1


async def test_a_pdf_that_gives_no_text_or_only_some_says_so(start_proxy, oci):
    proxy = await start_proxy(limits={"pdf_pages": 2})
    for pdf, expected, words in (
        (pdf_url(""), "no_text", "A PDF has no text"),
        (pdf_url("Secret", password="p"), "unreadable", "needs a password"),
        (base64.b64encode(b"%PDF-1.7 cut off").decode(), "unreadable", "it is damaged"),
        (pdf_url("One", "Two", "Three"), "truncated", "Two\n\n[Pages 3 to 3 were left out"),
    ):
        assert f"messages.pdf={expected}" in notice(await proxy.chat([file(pdf)]))
        assert words in parts(oci)[0]["text"]


async def test_a_request_cannot_multiply_a_pdfs_text_or_readings(proxy, oci, processes, monkeypatch):
    monkeypatch.setattr(pdfs, "MAX_CHARACTERS", 60)
    monkeypatch.setattr(pdfs, "MAX_NEW_PER_REQUEST", 1)
    reply = await proxy.chat([file(pdf_url("Other")), *[file(pdf_url("Low tide"))] * 3])
    assert "messages.pdf=omitted" in notice(reply)
    assert ["left out" in part["text"] for part in parts(oci)] == [True, True, False, False]
    assert len(processes) == 1


@pytest.mark.slow
async def test_a_pdf_that_takes_too_long_is_stopped(start_proxy, oci):
    proxy = await start_proxy(limits={"pdf_timeout": 1})
    assert "messages.pdf=" in notice(await proxy.chat([file(pdf_url("Quick", "Slow", repeat=1_000_000))]))
    assert "Slow" not in parts(oci)[0]["text"]


async def test_a_pdfs_text_is_screened(start_proxy, oci):
    proxy = await start_proxy(models=[{"name": LLAMA, "guardrails": {"personal_data": "mask"}}])
    assert "personal_data=masked" in notice(await proxy.chat([file(pdf_url("Write to ada@example.com"))]))
    assert parts(oci)[0]["text"].endswith("Write to [EMAIL]")


async def test_a_media_model_that_does_not_exist_is_reported(start_proxy):
    with pytest.raises(ConfigError, match="sends media to 'gemni'"):
        await start_proxy(models=[{"name": GPT_OSS, "media_model": "gemni"}], allow_unlisted_models=False)
