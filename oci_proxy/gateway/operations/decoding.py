"""Turns the body of a request to one of the client APIs into an operation."""

from typing import Literal, assert_never

from oci_proxy.apis import chat, completions, messages
from oci_proxy.apis.end_user import end_user
from oci_proxy.core.conversation import Json
from oci_proxy.gateway.bodies import reservation_of, reserve_work
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.conversations import identify, opening_tag
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.attachments import Attachments
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.operations.embedding import Embed
from oci_proxy.gateway.operations.generation import Generate
from oci_proxy.gateway.operations.hosting import Hosting
from oci_proxy.gateway.operations.moderation import Moderate
from oci_proxy.gateway.operations.rerank import Rerank
from oci_proxy.gateway.operations.responses import create_response
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway

Api = Literal["chat", "completions", "responses", "messages", "embeddings", "rerank", "moderations"]


async def decode(gateway: Gateway, caller: Caller, api: Api, body: Json, record: RequestRecord) -> Operation:
    """Raises a ProxyError if the body is not a valid request."""
    if gateway.config.keeps_content:
        record.body = body
    record.end_user = end_user(body)
    if api in ("chat", "completions", "responses", "messages"):
        identify(gateway.config, caller, body, record, is_response=api == "responses")
    match api:
        case "chat":
            generation = await offload(record, chat.decode, body)
            chat_writer = chat.writer_for(generation, body, record.id, int(record.created))
            chat_writer.user_agent = caller.headers.get("user-agent", "")
            generate = Generate(generation, chat_writer)
        case "completions":
            generation = await offload(record, completions.decode, body)
            generate = Generate(generation, completions.CompletionWriter(body, record.id, int(record.created)))
        case "responses":
            record.keeps_reply = True
            generate = await create_response(gateway, caller, body, record)
        case "messages":
            record.headers["request-id"] = record.id  # Anthropic's SDK looks for this name
            record.keeps_reply = True
            generation = await offload(record, messages.decode, body)
            writer = messages.MessagesWriter(body, record.id.removeprefix("req_"), generation.conversations)
            generate = Generate(generation, writer)
        case "embeddings":
            embed = Embed(body)
            await reservation_of(gateway, caller, record).add(embed.reply_bytes)
            embed.cache = gateway.cache_for(caller, record)
            return embed
        case "rerank":
            rerank = Rerank(body)
            rerank.cache = gateway.cache_for(caller, record)
            return rerank
        case "moderations":
            return await offload(record, Moderate, body)
        case _:
            assert_never(api)
    generate.cache = gateway.cache_for(caller, record)
    generate.attachments = Attachments(gateway.config, caller, record, gateway.pdfs, gateway.state.files)
    conversations = generate.generation.conversations
    if conversations[0].hosted:
        generate.hosting = Hosting(gateway.config, caller, record, conversations[0])
    await reserve_work(reservation_of(gateway, caller, record), conversations)
    if body.get("service_tier") == "flex":  # OCI has no such tier, so the proxy's own queue provides it.
        generate.is_flex = True
        for conversation in generate.generation.conversations:
            conversation.options.pop("service_tier", None)
        generate.generation.adjusted["service_tier"] = "emulated"
    record.adjusted |= generate.generation.adjusted
    if gateway.config.has_splits and not record.conversation:
        record.opening = opening_tag(generate.generation.conversations[0])
    record.streamed = generate.generation.stream
    return generate
