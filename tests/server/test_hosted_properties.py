"""However a request with hosted tools or OCI's reply to it is spoiled, the proxy names a cause and does not crash."""

import codecs
import contextlib
import random

import orjson
import pytest

from oci_proxy.apis import messages, responses
from oci_proxy.apis.hosted import MAX_TOOLS, checked_fields
from oci_proxy.core.errors import BadRequest, UpstreamError
from oci_proxy.fitting.hosted import CitedSources
from oci_proxy.formats.responses import ResponsesDecoder
from tests.support.mutations import mutate

USER = {"role": "user", "content": "Hi"}
CALL = {"server_label": "docs", "name": "echo", "arguments": "{}"}
NOTES = [
    {"type": "url_citation", "url": "https://example.com", "title": "A", "start_index": 0, "end_index": 2},
    {"type": "file_citation", "file_id": "f", "filename": "a.md", "index": 2},
]
OUTPUT = [
    {"type": "web_search_call", "action": {"type": "search", "query": "q", "sources": [{"url": "https://a.test"}]}},
    {"type": "file_search_call", "queries": ["q"], "results": [{"file_id": "f", "text": "t", "score": 1}]},
    {"type": "code_interpreter_call", "code": "1", "outputs": [{"type": "logs", "logs": "1"}]},
    {"type": "mcp_list_tools", "server_label": "docs", "tools": [{"name": "echo", "input_schema": {}}]},
    {"type": "mcp_call", **CALL, "output": "x", "error": None},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi", "annotations": NOTES}]},
    {"type": "mcp_approval_request", "id": "mcpr_ab_1", **CALL},
]
RESPONSE = {"status": "completed", "output": OUTPUT, "usage": {"input_tokens": 1, "output_tokens": 2}}
RESPONSES_BODY = {
    "model": "m",
    "input": [USER, *OUTPUT, {"type": "mcp_approval_response", "approval_request_id": "mcpr_ab_1", "approve": True}],
    "tools": [
        {"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "1g"}},
        {"type": "file_search", "vector_store_ids": ["vs_ord_a"]},
        {"type": "mcp", "server_label": "docs", "server_url": "https://a.test", "allowed_tools": ["echo"]},
    ],
    "tool_choice": {"type": "mcp", "server_label": "docs", "name": "echo"},
}
RESULT = {"type": "web_search_tool_result", "content": [{"url": "https://a.test", "encrypted_content": "x"}]}
MESSAGES_BODY = {
    "model": "m",
    "messages": [USER, {"role": "assistant", "content": [RESULT]}, USER],
    "tools": [
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 2, "blocked_domains": ["a.test"]},
        {"type": "mcp_toolset", "mcp_server_name": "docs", "configs": {"echo": {"enabled": True}}},
    ],
    "mcp_servers": [{"name": "docs", "url": "https://a.test", "tool_configuration": {"allowed_tools": ["echo"]}}],
    "tool_choice": {"type": "tool", "name": "web_search"},
}
DECODERS = [(lambda body: responses.decode(body).generation, RESPONSES_BODY), (messages.decode, MESSAGES_BODY)]


@pytest.mark.parametrize(("decode", "body"), DECODERS)
def test_a_spoiled_request_is_read_or_refused(decode, body):
    kinds, chance = [tool.kind for tool in decode(body).conversations[0].hosted], random.Random(1)
    assert len(kinds) == len(body["tools"])
    for _ in range(600):
        with contextlib.suppress(BadRequest):
            for tool in decode(mutate(body, chance)).conversations[0].hosted:
                assert tool.kind not in kinds or "type" not in checked_fields(tool, {})
    with pytest.raises(BadRequest, match=f"at most {MAX_TOOLS} hosted tools"):
        decode(body | {"tools": body["tools"][:1] * (MAX_TOOLS + 1)})


def test_a_spoiled_reply_is_written_in_both_apis_or_refused():
    chance, request, written = random.Random(2), responses.decode(RESPONSES_BODY), 0
    for _ in range(400):
        decoder = ResponsesDecoder(10**6, lambda: "call_1", None)
        with contextlib.suppress(UpstreamError):
            events = CitedSources()(decoder.feed(orjson.dumps(mutate(RESPONSE, chance))) + decoder.end())
            for writer in (responses.ResponsesWriter(request, "ab"), messages.MessagesWriter(MESSAGES_BODY, "ab")):
                assert writer.write(events) + writer.end()
            written += 1
    assert written > 200


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_byte_order_mark_before_a_reply_changes_nothing(is_stream):
    def decoded(data):
        decoder = ResponsesDecoder(10**6, lambda: "call_1", None)
        return [event for byte in data for event in decoder.feed(bytes([byte]))] + decoder.end()

    ending = {"type": "response.completed", "response": RESPONSE}
    body = b"data: %b\n\n" % orjson.dumps(ending) if is_stream else orjson.dumps(RESPONSE)
    assert decoded(codecs.BOM_UTF8 + body) == decoded(body) != []
