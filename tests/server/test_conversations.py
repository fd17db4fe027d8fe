"""Conversations and their items."""

import asyncio

import openai
import pytest

from tests.server.test_compaction import HISTORY, TRIGGER
from tests.server.test_responses import KEYS, create, post, sent_texts, text_of
from tests.support.proxy import LLAMA
from tests.support.shared import validate


@pytest.fixture
def transport():
    return "asyncio"


async def test_the_sdk_drives_every_route(proxy, oci):
    conversations = proxy.openai.conversations
    made = await conversations.create(metadata={"topic": "nuts"}, items=[{"role": "user", "content": "One"}])
    assert (await conversations.update(made.id, metadata={"topic": "bolts"})).created_at == made.created_at
    assert (await conversations.retrieve(made.id)).metadata == {"topic": "bolts"}
    added = await conversations.items.create(made.id, items=[{"role": "assistant", "content": "Two"}])
    assert await conversations.items.retrieve(added.first_id, conversation_id=made.id) == added.data[0]

    first = await proxy.openai.responses.create(model=LLAMA, input="Three", conversation=made.id)
    assert (first.conversation.id, sent_texts(oci)) == (made.id, ["One", "Two", "Three"])
    listed = [item async for item in conversations.items.list(made.id, limit=3, order="asc")]
    assert [item.content[0].text for item in listed] == ["One", "Two", "Three", first.output_text]

    for item in listed[:2]:
        await conversations.items.delete(item.id, conversation_id=made.id)
    await create(proxy, input="Four", conversation={"id": made.id}, stream=True, store=False)
    assert sent_texts(oci) == ["Three", first.output_text, "Four"]
    assert len((await conversations.items.list(made.id)).data) == 4

    assert (await conversations.delete(made.id)).deleted
    with pytest.raises(openai.NotFoundError):
        await conversations.retrieve(made.id)
    await create(proxy, input="Five", previous_response_id=first.id)
    assert sent_texts(oci) == ["One", "Two", "Three", first.output_text, "Five"]


async def test_replies_fit_the_spec_and_a_compaction_is_kept(proxy, oci):
    made = (await proxy.post("/v1/conversations", {"items": HISTORY})).json
    await create(proxy, conversation=made["id"], input=[TRIGGER])
    await create(proxy, conversation=made["id"])
    assert b"nine bolts" not in oci.requests[-1].body
    path = f"/v1/conversations/{made['id']}"
    page = (await proxy.get(f"{path}/items")).json
    assert [item["type"] for item in page["data"]][:3] == ["message", "message", "compaction"]
    validate(made, "ConversationResource")
    validate(page, "ConversationItemList")
    validate((await proxy.request("DELETE", path)).json, "DeletedConversationResource")


async def test_turns_at_once_are_each_added_whole(proxy, start_proxy):
    other = await start_proxy()
    made = (await proxy.request("POST", "/v1/conversations")).json
    turns = [create(one, conversation=made["id"], input=f"Turn {n}") for n, one in enumerate([proxy, other] * 3)]
    answers = {f"Turn {n}": text_of(response) for n, response in enumerate(await asyncio.gather(*turns))}
    page = (await proxy.get(f"/v1/conversations/{made['id']}/items?order=asc")).json
    texts = [item["content"][0]["text"] for item in page["data"]]
    assert dict(zip(texts[::2], texts[1::2], strict=True)) == answers


async def test_another_keys_conversation_is_unknown(start_proxy, oci):
    proxy = await start_proxy(api_keys=KEYS)
    body = {"items": [{"role": "user", "content": "Mine", "id": "a"}], "metadata": {}}
    made = (await proxy.post("/v1/conversations", body, key=KEYS[0])).json
    path = f"/v1/conversations/{made['id']}"
    routes = {"": "GET POST DELETE", "/items": "GET POST", "/items/a": "GET DELETE"}
    for rest, methods in routes.items():
        for method in methods.split():
            result = await proxy.request(method, path + rest, json=body, key=KEYS[1])
            assert (result.status, result.error["code"]) == (404, "conversation_not_found")
    assert ((await post(proxy, KEYS[1], conversation=made["id"])).status, len(oci.requests)) == (404, 0)
    assert len((await proxy.get(f"{path}/items", key=KEYS[0])).json["data"]) == 1


async def test_bad_items_are_refused_and_add_nothing(proxy, start_proxy):
    path = f"/v1/conversations/{(await proxy.post('/v1/conversations', {})).json['id']}/items"
    for item, param in [({"type": "telepathy"}, "items[1].type"), (TRIGGER, "items[1]"), ({"id": "x"}, "items[1]")]:
        assert (await proxy.post(path, {"items": [HISTORY[0], item]})).error["param"] == param
    assert (await proxy.get(path)).json["data"] == []
    assert (await proxy.get(f"{path}/none")).error["code"] == "item_not_found"
    forgetful = await start_proxy(responses={"store": False})
    assert "responses.store" in (await forgetful.post("/v1/conversations", {})).error["message"]
