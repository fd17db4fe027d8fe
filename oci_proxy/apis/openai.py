"""Shapes that several of OpenAI's APIs share."""

from functools import cached_property

from oci_proxy.apis.fields import filled, invalid, join, one_of, optional, required
from oci_proxy.apis.files import stored_media
from oci_proxy.core import jsonio, sse
from oci_proxy.core.conversation import Json, Media, OutputFormat, Tool, ToolChoice
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Citation, TokenScore, Usage
from oci_proxy.core.media_types import kind_of_type, type_of_name
from oci_proxy.core.sse import ClientEvent

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(error: ProxyError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def usage_body(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {
            "reasoning_tokens": usage.reasoning,
            "accepted_prediction_tokens": usage.accepted_prediction,
            "rejected_prediction_tokens": usage.rejected_prediction,
        },
    }


def logprob_body(score: TokenScore, alternatives: int) -> Json:
    chosen, *others = (
        {"token": token, "logprob": logprob, "bytes": list(token.encode())}
        for token, logprob in [(score.token, score.logprob), *score.alternatives[:alternatives]]
    )
    return chosen | {"top_logprobs": others}


def citation_body(citation: Citation) -> Json:
    return {"url": citation.url, "title": citation.title, "start_index": citation.start, "end_index": citation.end}


class ChunkStream:
    """What the streams of chat and plain completions have in common."""

    def __init__(self, body: Json, reply_id: str, kind: str, created: int) -> None:
        self.head: Json = {"id": reply_id, "object": kind, "created": created, "model": body["model"]}
        self._wants_usage = optional(
            optional(body, "stream_options", dict) or {}, "include_usage", bool, "stream_options"
        )

    @cached_property
    def chunk_prefix(self) -> bytes:
        """A chunk's JSON up to its one choice. Every chunk of a stream shares it, so it is encoded once."""
        return sse.encode(self.head | {"choices": []}).removesuffix(b"]}")

    def whole_body(self, choices: list[Json], usage: Usage | None) -> Json:
        body = self.head | {"choices": choices}
        return body | {"usage": usage_body(usage)} if usage and not usage.estimated else body

    def start(self) -> list[ClientEvent]:
        return []

    def usage_chunk(self, usage: Usage) -> list[ClientEvent]:
        if not self._wants_usage or usage.estimated:
            return []
        return [sse.event(self.head | {"choices": [], "usage": usage_body(usage)})]

    def end(self) -> list[ClientEvent]:
        return [sse.DONE]

    def fail(self, error: ProxyError) -> list[ClientEvent]:
        return [sse.event(error_body(error))]


def read_function(function: Json, at: str) -> Tool:
    return Tool(
        filled(function, "name", str, at),
        optional(function, "description", str, at) or "",
        {"type": "object"} | (optional(function, "parameters", dict, at) or {"properties": {}}),
        bool(optional(function, "strict", bool, at)),
        function.get("defer_loading") is True,
    )


def read_arguments(call: Json) -> str:
    """A tool call's arguments as JSON text. Some clients send the object itself."""
    arguments = call.get("arguments") or "{}"
    return arguments if type(arguments) is str else jsonio.dumps(arguments)


def tool_choice_of(mode: str | None) -> ToolChoice:
    return ToolChoice("none" if mode == "none" else "required" if mode in ("required", "any") else "auto")


def check_tools(tools: list[Tool], choice: ToolChoice, path: str = "tool_choice") -> None:
    names = {tool.name for tool in tools}
    if len(names) < len(tools):
        raise invalid("tools", "holds two tools with the same name")
    if choice.name is not None and choice.name not in names:
        raise invalid(path, "names a tool that the request does not offer")
    if choice.mode == "required" and not tools:
        raise invalid(path, "requires a call, but the request offers no tools")


def read_output_format(wanted: Json | None, at: str) -> OutputFormat | None:
    """Chat nests the schema's fields under `json_schema`; Responses has them beside the type."""
    kind = one_of(wanted or {}, "type", ("text", "json_object", "json_schema"), at)
    if not wanted or kind == "text":
        return None
    if kind is None:
        raise invalid(join(at, "type"), "is required")
    if kind == "json_object":
        return OutputFormat(optional(wanted, "schema", dict, at))
    if "schema" not in wanted:
        wanted, at = required(wanted, "json_schema", dict, at), join(at, "json_schema")
    return OutputFormat(
        optional(wanted, "schema", dict, at),
        optional(wanted, "name", str, at) or "response",
        optional(wanted, "description", str, at),
        bool(optional(wanted, "strict", bool, at)),
    )


def read_audio(part: Json, at: str) -> Media:
    audio, at = required(part, "input_audio", dict, at), f"{at}.input_audio"
    data = filled(audio, "data", str, at)
    if not data.startswith("data:"):
        encoding = filled(audio, "format", str, at)
        data = f"data:audio/{'mpeg' if encoding == 'mp3' else encoding};base64,{data}"
    return Media("audio", data)


def read_file(file: Json, at: str) -> Media:
    """An attached file. Its media type decides whether it is an image, a sound, a video or a document."""
    url = optional(file, "file_data", str, at) or optional(file, "file_url", str, at)
    if not url:
        if file.get("file_id"):
            return stored_media(file, "document", at)
        raise invalid(join(at, "file_data"), "is required")
    if url.startswith("data:"):
        media_type = url[5:100]
    else:
        name = optional(file, "filename", str, at) or url[:2000]
        media_type = type_of_name(name) or "application/pdf"
        if not url.startswith(("http://", "https://")):
            url = f"data:{media_type};base64,{url}"
    return Media(kind_of_type(media_type) or "document", url)
