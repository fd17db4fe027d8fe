"""Whether a model answers at all, and takes tools. A later refusal means something only once these have passed."""

from dataclasses import replace
from functools import partial

from oci_proxy.core.conversation import Json
from oci_proxy.formats.errors import WRONG_FORMAT
from oci_proxy.settings import Profile
from oci_proxy.verify.exchange import Exchange, Request
from oci_proxy.verify.probe import Probe, Subject, answered, is_refused, never, removing, setting
from oci_proxy.verify.probes.speech import speak
from oci_proxy.verify.requests import QUESTION, TIDE, chat, is_chat, is_generic, native

_NEXT_FORMAT = {"generic": "cohere_v2", "cohere_v2": "cohere", "cohere": "cohere_v2"}


def _hello(subject: Subject) -> Request:
    if subject.profile.kind == "embedding":
        return _embed(subject, "Low tide")
    if subject.profile.kind == "rerank":
        return native(subject, "rerankText", {"input": "tide", "documents": ["Low tide"]})
    return speak(subject) if subject.profile.kind == "speech" else chat(subject)


def _embed(subject: Subject, text: str, **fields: object) -> Request:
    return native(subject, "embedText", {"inputs": [text], "inputType": "SEARCH_DOCUMENT", **fields})


def _other_format(profile: Profile, *_: object) -> Json:
    return {"api_format": _NEXT_FORMAT[profile.api_format]}


def _other_limit(profile: Profile, *_: object) -> Json:
    return {"limit_field": "maxTokens" if profile.limit_field == "maxCompletionTokens" else "maxCompletionTokens"}


def _in_other_format(subject: Subject, first: Exchange) -> Request | None:
    if first.status != 400 or WRONG_FORMAT not in first.error.message:
        return None
    return chat(replace(subject, profile=subject.profile.model_copy(update=_other_format(subject.profile))))


def _with_other_limit(subject: Subject, first: Exchange) -> Request | None:
    if first.status != 400:
        return None
    return chat(replace(subject, profile=subject.profile.model_copy(update=_other_limit(subject.profile))))


def _width(width: int) -> Probe:
    return Probe(
        f"dimensions_{width}",
        f"It refuses vectors {width} wide.",
        lambda s: len(s.profile.dimensions or ()) > 1 and width in (s.profile.dimensions or ()),
        partial(_embed, text="Low tide", outputDimensions=width),
        assumed=never,
        if_true=removing("dimensions", width),
    )


def _with_tool(subject: Subject) -> Request:
    return chat(subject, QUESTION, tools=[TIDE])


PROBES = (
    Probe(
        "api_format",
        "It answers in another format than its profile's.",
        is_chat,
        chat,
        follow=_in_other_format,
        judge=answered(lambda e: e.is_second),
        assumed=never,
        if_true=_other_format,
        needs=(),
    ),
    Probe(
        "limit_field",
        "It takes its output limit only under the other name.",
        is_generic,
        chat,
        follow=_with_other_limit,
        judge=answered(lambda e: e.is_second),
        assumed=never,
        if_true=_other_limit,
        needs=(),
    ),
    Probe(
        "answers",
        "It does not answer a plain request.",
        lambda s: s.profile.api_format != "responses",
        _hello,
        judge=lambda e: e.status != 200,
        assumed=never,
        switch="gemini_not_found",
        gates="answers",
        needs=(),
    ),
    Probe(
        "tools",
        "It refuses tools.",
        lambda s: is_chat(s) and not s.given.is_bearer,
        _with_tool,
        assumed=lambda p: not p.tools,
        if_true=setting(tools=False),
        gates="tools",
    ),
    Probe(
        "tools_with_bearer_key",
        "It refuses tools under a bearer key, so they need an upstream that signs.",
        lambda s: is_chat(s) and s.given.is_bearer and s.profile.tools,
        _with_tool,
        assumed=never,
        switch="bearer_refuses_tools",
        gates="tools",
    ),
    Probe(
        "tool_call_tags",
        "It writes its calls as <tool_call> text.",
        lambda s: is_chat(s) and s.profile.tools,
        _with_tool,
        judge=answered(lambda e: "<tool_call>" in e.text),
        assumed=lambda p: p.tool_call_tags,
        if_true=setting(tool_call_tags=True),
        needs=("answers", "tools"),
    ),
    *map(_width, (256, 512, 1024, 1536)),
    Probe(
        "long_embedding_input",
        "It cuts an overlong input without being asked to.",
        lambda s: s.profile.kind == "embedding" and s.profile.context and (s.given.large or s.profile.context < 10_000),
        lambda s: _embed(s, "tide " * ((s.profile.context or 0) + 100)),
        judge=lambda e: not is_refused(e),
        switch="embed_truncates",
    ),
)
