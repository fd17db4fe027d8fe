"""A response of the emulated endpoint, whole or as events."""

import secrets
from collections.abc import Iterator
from dataclasses import replace

from oci_proxy.emulator.answers import TOKEN, Responder, compose
from oci_proxy.emulator.compatible import Project
from oci_proxy.emulator.compatible.tools import Work, run_tools
from oci_proxy.emulator.errors import Json
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.playback import EVENT_STREAM, Reply, encode
from oci_proxy.emulator.prompt import Prompt, Turn

_QUOTED_ERROR = b"data: {'error': {'code': 'server_error', 'message': 'The emulated stream failed.'}}\n\n"


def respond(
    body: Json,
    prompt: Prompt,
    model: Model,
    project: Project,
    switches: Switches,
    min_tokens: int,
    responder: Responder | None,
) -> Json:
    question = next(turn.text for turn in reversed(prompt.turns) if turn.role == "USER")
    may_run = prompt.turns[-1].role != "TOOL" and prompt.tool_choice["type"] in ("AUTO", "REQUIRED")
    work = run_tools(body, question, project, switches) if may_run else Work()
    if work.items:
        results = [Turn("TOOL", finding) for finding in work.findings]
        prompt = replace(prompt, turns=prompt.turns + results, tool_choice={"type": "NONE"})
    answer = compose(prompt, model, switches, min_tokens, responder)
    output = list(work.items)
    if answer.reasoning and model.reasoning == "shown":
        thought = [{"type": "reasoning_text", "text": "".join(answer.reasoning)}]
        output.insert(0, {"type": "reasoning", "summary": [], "content": thought})
    if (text := "".join(answer.text)) and not work.awaits_approval:
        span = {"start_index": max(0, text.rfind(": ") + 2), "end_index": len(text)}
        notes = [note | (span if "url" in note else {"index": len(text)}) for note in work.annotations]
        content = [{"type": "output_text", "text": text, "annotations": notes}]
        output.append({"type": "message", "role": "assistant", "content": content})
    for call in answer.calls:
        called = {"call_id": f"call_{call.digest[:24]}", "name": call.name, "arguments": "".join(call.arguments)}
        output.append({"type": "function_call", **called})
    spent = answer.visible_tokens + len(answer.reasoning)
    leaves_out = model.vendor == "xai" and switches.grok_output_omits_reasoning
    return {
        "id": f"resp_{project.region_key}_{secrets.token_hex(24)}",
        "object": "response",
        "model": model.name,
        "status": "incomplete" if answer.finish == "length" else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if answer.finish == "length" else None,
        "error": None,
        "output": [{"id": f"item_{secrets.token_hex(8)}", "status": "completed", **item} for item in output],
        "usage": {
            "input_tokens": answer.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": answer.visible_tokens if leaves_out else spent,
            "output_tokens_details": {"reasoning_tokens": len(answer.reasoning)},
            "total_tokens": answer.prompt_tokens + spent,
        },
    }


def streamed(response: Json, switches: Switches, first_token_delay: float, token_interval: float) -> Reply:
    writes, due = [], first_token_delay
    for number, (kind, fields) in enumerate(_events(response)):
        event = {"type": f"response.{kind}", "sequence_number": number, **fields}
        writes.append((due, b"event: response.%b\ndata: %b\n\n" % (kind.encode(), encode(event))))
        due += token_interval * kind.endswith(".delta")
    if switches.quoted_stream_error:
        writes[-1] = (due, _QUOTED_ERROR)
    return Reply(writes, EVENT_STREAM, streamed=True)


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        place = {"item_id": item["id"], "output_index": index}
        opened = {"id": item["id"], "type": item["type"], "status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": opened}
        for part in item.get("content", ()):
            for token in TOKEN.findall(part["text"]):
                yield f"{part['type']}.delta", place | {"content_index": 0, "delta": token}
            yield f"{part['type']}.done", place | {"content_index": 0, "text": part["text"]}
        if item["type"] == "function_call":
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        elif item["type"].endswith("_call"):
            yield f"{item['type']}.completed", place
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}
