"""Background responses. A second proxy on the same store stands for another worker."""

import asyncio

import openai
import pytest

from oci_proxy.emulator import Script
from tests.server.test_responses import KEYS, create, post, response_of, sent_texts, text_of
from tests.support.agent_streams import check_response, named_events, oci_text, response_events
from tests.support.proxy import LLAMA, until


@pytest.fixture
def transport():
    return "asyncio"


async def ended(proxy, response_id, key=None):
    async with asyncio.timeout(60):
        while (response := (await proxy.get(f"/v1/responses/{response_id}", key=key)).json)["status"] == "in_progress":
            await asyncio.sleep(0.05)
    return check_response(response)


async def test_it_is_polled_from_another_worker_continued_and_counted_once(proxy, start_proxy, oci):
    other = await start_proxy()
    oci.script(Script(hold=(release := asyncio.Event())))
    queued = await create(proxy, background=True)
    assert (queued["status"], queued["background"], queued["output"]) == ("queued", True, [])
    assert (await other.openai.responses.retrieve(queued["id"])).status == "in_progress"
    release.set()
    done = await ended(other, queued["id"])
    assert (done["status"], "Nuts?" in text_of(done)) == ("completed", True)
    assert (await other.openai.responses.cancel(done["id"])).status == "completed"
    await until(lambda: not proxy.gateway.unattended)
    (row,) = await proxy.gateway.state.usage(0, 2e9)
    assert (row["requests"], row["output_tokens"], proxy.gateway.memory.used) == (1, done["usage"]["output_tokens"], 0)
    await create(other, input="Bolts?", previous_response_id=done["id"])
    assert sent_texts(oci) == ["Nuts?", text_of(done), "Bolts?"]
    assert (await other.get(f"/v1/responses/{done['id']}?stream=true")).error["param"] == "stream"


async def test_a_stream_outlives_its_client_and_is_resumed_elsewhere(proxy, start_proxy, oci):
    other = await start_proxy()
    oci.script(Script(hold=(release := asyncio.Event())))
    async with await proxy.openai.responses.create(model=LLAMA, input="Nuts?", background=True, stream=True) as stream:
        created = await anext(stream)
    resumed = await other.openai.responses.retrieve(created.response.id, stream=True, starting_after=0)
    release.set()
    rest = [event async for event in resumed]
    whole = response_events((await other.get(f"/v1/responses/{created.response.id}?stream=true")).body)
    assert [event.type for event in [created, *rest]] == [event["type"] for event in whole]
    assert whole[-1]["response"] == await ended(proxy, created.response.id)
    assert whole[-1]["type"] == "response.completed"
    tail = await other.get(f"/v1/responses/{created.response.id}?stream=true&starting_after=4")
    assert named_events(tail.body.removesuffix(b"data: [DONE]\n\n")) == whole[5:]


@pytest.mark.parametrize("stream", [False, True])
async def test_cancelling_from_another_worker_hangs_up_on_oci(proxy, start_proxy, oci, stream):
    other = await start_proxy()
    oci.script(Script(events=[oci_text("There are")], end="hang"))
    made = await proxy.openai.responses.create(model=LLAMA, input="Nuts?", background=True, stream=stream)
    response_id = (await anext(made)).response.id if stream else made.id
    await until(lambda: oci.requests)
    for _ in range(2):
        assert (await other.openai.responses.cancel(response_id)).status == "cancelled"
    if stream:
        assert [event async for event in made][-1].response.status == "cancelled"
    await oci.requests[-1].ended.wait()
    await until(lambda: not proxy.gateway.unattended)
    assert (oci.requests[-1].abandoned, (await ended(proxy, response_id))["status"]) == (True, "cancelled")


async def test_an_answer_that_ends_just_after_its_cancellation_is_not_kept(proxy, oci):
    oci.script(Script(hold=(release := asyncio.Event())))
    conversation = await proxy.openai.conversations.create()
    response_id = (await create(proxy, background=True, conversation=conversation.id))["id"]
    await proxy.openai.responses.cancel(response_id)
    release.set()
    await until(lambda: not proxy.gateway.unattended)
    assert (await proxy.openai.conversations.items.list(conversation.id)).data == []
    assert (await post(proxy, previous_response_id=response_id)).status == 400


async def test_deleting_one_that_runs_stops_it(proxy, oci):
    oci.script(Script(events=[oci_text("There are")], end="hang"))
    response_id = (await create(proxy, background=True))["id"]
    await proxy.openai.responses.delete(response_id)
    await until(lambda: not proxy.gateway.unattended)
    with pytest.raises(openai.NotFoundError):
        await proxy.openai.responses.retrieve(response_id)


async def test_a_refusal_comes_at_once_and_a_later_failure_is_kept(start_proxy, oci):
    proxy = await start_proxy(api_keys=[{"name": "a", "key": KEYS[0], "requests_per_minute": 2, "models": [LLAMA]}])
    assert (await post(proxy, KEYS[0], background=True, model="other")).status == 404
    oci.script(Script(400, {"code": "400", "message": "Bad value"}, times=2))
    failed = await ended(proxy, (await create(proxy, key=KEYS[0], background=True))["id"], KEYS[0])
    assert (failed["status"], "Bad value" in failed["error"]["message"]) == ("failed", True)
    assert response_of(await post(proxy, KEYS[0], background=True, stream=True))["status"] == "failed"
    refused = await post(proxy, KEYS[0], background=True)
    assert (refused.status, "Retry-After" in refused.headers) == (429, True)
    assert refused.error["message"].count("Request id") == 1


async def test_one_that_cannot_be_stored_never_starts(start_proxy, oci):
    proxy = await start_proxy(responses={"max_bytes": 100})
    assert (await post(proxy, background=True)).error["code"] == "storage_limit_reached"
    await until(lambda: not proxy.gateway.unattended)
    assert not oci.requests


async def test_another_key_cannot_reach_it(start_proxy, oci):
    proxy = await start_proxy(api_keys=KEYS)
    oci.script(Script(hold=(release := asyncio.Event())))
    client = proxy.openai.with_options(api_key=KEYS[0])
    async with await client.responses.create(model=LLAMA, input="Hi", background=True, stream=True) as stream:
        response_id = (await anext(stream)).response.id
    for method, rest in [("GET", ""), ("GET", "?stream=true"), ("POST", "/cancel"), ("DELETE", "")]:
        assert (await proxy.request(method, f"/v1/responses/{response_id}{rest}", key=KEYS[1])).status == 404
    release.set()
    assert (await ended(proxy, response_id, KEYS[0]))["status"] == "completed"


async def test_only_a_background_response_can_be_cancelled(proxy):
    with pytest.raises(openai.BadRequestError, match="background"):
        await proxy.openai.responses.cancel((await create(proxy))["id"])
