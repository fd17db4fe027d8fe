"""A model that was thought to see images, and does not, ends no conversation."""

import pytest

from oci_proxy.emulator import Script
from tests.support.proxy import LLAMA_VISION

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
SHOWN = {"role": "user", "content": [{"type": "text", "text": "What is this?"}, PICTURE]}
HISTORY = [SHOWN, {"role": "assistant", "content": "I cannot tell."}, {"role": "user", "content": "Never mind."}]


@pytest.fixture
def transport():
    return "asyncio"


def refusal(words):
    return Script(400, body={"code": "400", "message": words})


@pytest.mark.parametrize(
    "words",
    [
        "Content type IMAGE is not supported by this model.",
        "Qwen/Qwen3-32B is not a multimodal model",
        "At most 0 image(s) may be provided in one request.",
        "This model does not support image input.",
    ],
)
async def test_an_earlier_image_becomes_a_stand_in_once_oci_has_refused_images(proxy, oci, words):
    oci.script(refusal(words))
    replies = [await proxy.chat(model=LLAMA_VISION, messages=HISTORY) for _ in range(2)]
    assert [reply.headers["x-oci-proxy-adjusted"] for reply in replies] == ["messages.image=omitted"] * 2
    assert [b"was left out" in request.body for request in oci.requests] == [False, True, True]


async def test_an_image_in_the_newest_message_is_still_refused(proxy, oci):
    oci.script(refusal("Content type IMAGE is not supported by this model."))
    reply = await proxy.chat(model=LLAMA_VISION, messages=[SHOWN])
    assert (reply.status, "image input" in reply.error["message"], len(oci.requests)) == (400, True, 1)


async def test_a_refusal_of_one_file_teaches_nothing(proxy, oci):
    oci.script(refusal("This model does not support image format TIFF."))
    assert (await proxy.chat(model=LLAMA_VISION, messages=HISTORY)).status == 400
    assert "x-oci-proxy-adjusted" not in (await proxy.chat(model=LLAMA_VISION, messages=HISTORY)).headers
