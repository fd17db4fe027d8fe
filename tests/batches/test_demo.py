"""The official packages, unchanged, against the demo that `make run` starts."""

import asyncio
import json

import anthropic
import openai
import pytest

from benchmarks.chaos.process import ProxyProcess
from tests.support.batches import CHAT, chat, chats


@pytest.mark.slow
async def test_both_packages_run_a_batch_from_upload_to_results(stack, tmp_path):
    demo = await ProxyProcess.start(["demo", "--unless-configured", "--port=0"], tmp_path)
    stack.push_async_callback(demo.stop)
    url = (await demo.wait_for("listening"))["url"]

    client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="any"))
    file = await client.files.create(file=("input.jsonl", chats(3)), purpose="batch")
    batch = await client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")
    while not (batch := await client.batches.retrieve(batch.id)).output_file_id:
        await asyncio.sleep(0.1)
    answers = map(json.loads, (await client.files.content(batch.output_file_id)).text.splitlines())
    assert [answer["response"]["status_code"] for answer in answers] == [200] * 3
    assert [one.status async for one in client.batches.list()] == ["completed"] and batch.usage.total_tokens

    for base_url in (url, f"{url}/v1"):
        other = await stack.enter_async_context(anthropic.AsyncAnthropic(base_url=base_url, api_key="any"))
        batches = other.messages.batches
        batch = await batches.create(requests=[{"custom_id": "one", "params": chat("Low tide")}])
        while (await batches.retrieve(batch.id)).processing_status != "ended":
            await asyncio.sleep(0.1)
        (answer,) = [line async for line in await batches.results(batch.id)]
        assert "Low tide" in answer.result.message.content[0].text
    assert not list(tmp_path.rglob("files"))  # The demo keeps nothing.
