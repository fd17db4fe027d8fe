"""The cases of loads F, G and H."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import orjson

from benchmarks.loads import bodies
from benchmarks.loads.bodies import CODE, EMBED, request, user
from benchmarks.loads.rig import Rig

CHAT = "chat/completions"
Steps = Callable[[Rig, bytes], Awaitable[object]]


@dataclass(frozen=True)
class Case:
    """One body, sent `copies` times at once, to a path or through several steps."""

    load: str
    name: str
    to: str | Steps
    body: Callable[[], bytes]
    copies: int = 1
    must_be_served: bool = True  # If not, a named limit may refuse it.

    def send(self, rig: Rig, body: bytes) -> Awaitable[object]:
        return rig.send(self.to, body) if isinstance(self.to, str) else self.to(rig, body)


async def _made(rig: Rig, path: str, body: bytes) -> str:
    return str(orjson.loads(await rig.send(path, body))["id"])


async def _converse(rig: Rig, body: bytes, times: int = 1) -> None:
    """Adds the items to a new conversation, lists them, and takes a turn in it."""
    conversation = await _made(rig, "conversations", b"{}")
    for _ in range(times):
        await rig.send(f"conversations/{conversation}/items", body)
    await rig.get(f"conversations/{conversation}/items?limit=100")
    await rig.send("responses", request(input="Go on.", conversation=conversation, store=False))


async def _list_inputs(rig: Rig, body: bytes) -> None:
    response = await _made(rig, "responses", body)
    await asyncio.gather(*(rig.get(f"responses/{response}/input_items?limit=1") for _ in range(8)))
    await rig.get(f"responses/{response}/input_items?limit=100")


async def _refer(rig: Rig, body: bytes, count: int = 30) -> None:
    for number in range(count):
        await rig.send("responses", request(input=[bodies.crowded_item(number)]))
    await rig.send("responses", request(input=[{"id": f"crowded_{number}"} for number in range(count)]))


def _images() -> list[dict[str, object]]:
    return [bodies.image_item(600_000, number) for number in range(100)]


CASES = (
    Case("F", "64 agent requests of 4 MB", CHAT, bodies.agent_turn, 64),
    Case("F", "6 embedding requests of 2,048 inputs", "embeddings", lambda: request(EMBED, input=[CODE] * 2048), 6),
    Case("F", "40 images of 50 MB", CHAT, bodies.chat_image, 40, False),
    Case(
        "F",
        "10 socket messages of 50 MB",
        Rig.socket_turn,
        lambda: bodies.socket_message([bodies.image_item(50_000_000)]),
        10,
    ),
    Case("F", "8 recordings of 25 MiB", "audio/transcriptions", bodies.recording, 8),
    Case("G", "300,000 Responses items", "responses", lambda: request(input=[user("hello")] * 300_000), 1, False),
    Case(
        "G",
        "18 MB of backslashes and a lone surrogate",
        CHAT,
        lambda: bodies.raw_text(b"\\\\" * 9_000_000 + rb"\ud800"),
    ),
    Case("H", "A Cohere tool with 30,000 required properties", CHAT, bodies.required_properties, 1, False),
    Case("H", "600,000 tiny messages", CHAT, lambda: bodies.tiny_messages(600_000), 1, False),
    Case("H", "40,000 reasoning items", "responses", lambda: bodies.reasoning(40_000), 1, False),
    # The rest are as large as the default limits allow.
    Case("H", "116,000 tiny messages", CHAT, lambda: bodies.tiny_messages(116_000)),
    Case("H", "The same, to Messages", "messages", lambda: bodies.tiny_messages(116_000)),
    Case("H", "The same, to count tokens", "messages/count_tokens", lambda: bodies.tiny_messages(116_000)),
    Case("H", "20,000 reasoning items, stored", "responses", lambda: bodies.reasoning(20_000)),
    Case("H", "100,000 tools", "responses", bodies.many_tools, 1, False),
    Case("H", "16 schemas whose references multiply", CHAT, bodies.references, 1, False),
    Case("H", "An object of 349,000 fields", CHAT, bodies.many_fields),
    Case("H", "1,000 documents of 100 ranked fields", "rerank", bodies.rerank),
    Case("H", "Arguments of 340,000 arrays", CHAT, lambda: bodies.arguments(340_000)),
    Case("H", "Arguments of 20 million arrays", CHAT, lambda: bodies.arguments(20_000_000), 1, False),
    Case(
        "H",
        "4 MB of instructions, streamed",
        "responses",
        lambda: request(input="Hi", instructions=CODE * 60_000, stream=True),
    ),
    Case("H", "A million lone surrogates", CHAT, lambda: bodies.raw_text(rb"\ud800" * 1_000_000)),
    Case("H", "20 MB of text with one emoji", CHAT, lambda: bodies.raw_text(b"a line\\n" * 2_600_000 + "🙂".encode())),
    Case("H", "64 MB of text", CHAT, lambda: bodies.raw_text(b"a line\\n" * 8_000_000), 1, False),
    Case("H", "An image of 64 MB", CHAT, lambda: bodies.chat_image(64_000_000)),
    Case("H", "2,048 embedding inputs of 9 KB", "embeddings", lambda: request(EMBED, input=[CODE * 120] * 2048)),
    Case("H", "18 MB of text with 5,000 addresses to mask", CHAT, bodies.masked_text),
    Case("H", "A text file of 20 MB, read for a model", CHAT, lambda: bodies.document(20_000_000)),
    Case("H", "A text file of 48 MB", CHAT, lambda: bodies.document(48_000_000), 1, False),
    Case("H", "A recording of 25 MiB with 4 MB of keywords", "audio/translations", lambda: bodies.recording(250)),
    Case("H", "Speech of 15,000 characters, as 48 MB of audio", "audio/speech", bodies.speech),
    Case(
        "H",
        "A socket message with an image of 64 MB",
        Rig.socket_turn,
        lambda: bodies.socket_message([bodies.image_item(64_000_000)]),
    ),
    Case(
        "H",
        "A socket message of 20,000 items",
        Rig.socket_turn,
        lambda: bodies.socket_message(bodies.agent_items(0, 19_998)),
    ),
    Case("H", "A conversation of 20,000 items", _converse, lambda: bodies.new_items(bodies.agent_items(0, 19_998))),
    Case("H", "A conversation of 60 MB of images", _converse, lambda: bodies.new_items(_images())),
    Case(
        "H",
        "A conversation of 4 million arrays",
        partial(_converse, times=12),
        lambda: bodies.new_items([bodies.crowded_item()] * 2),
        1,
        False,
    ),
    Case("H", "References to 5 million arrays", _refer, bytes, 1, False),
    Case("H", "60 MB of stored input, listed 9 times", _list_inputs, lambda: request(input=_images())),
)
