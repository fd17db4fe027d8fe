"""OCI Guardrails: verdicts on content, and a model's option to screen its prompts."""

import re
from collections import Counter
from dataclasses import replace

from oci_proxy.catalog.catalog import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Conversation, Media, Part, Thought, ToolCall
from oci_proxy.core.errors import BadRequest
from oci_proxy.core.tasks import FLAG_THRESHOLD, GuardrailRequest, GuardrailResult
from oci_proxy.fitting.media import text_of
from oci_proxy.formats import guardrails
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.settings import ModelDefinition, Profile
from oci_proxy.settings.models import Guardrails

GUARDRAILS = "oci-guardrails"


def guardrails_model(upstreams: frozenset[str] = frozenset()) -> ServedModel:
    """Guardrails has no model. This stands in for one in the pool, the log and the ledger."""
    definition = ModelDefinition(name=GUARDRAILS, aliases=["omni-moderation-latest"])
    return ServedModel(definition, Profile(external=False), "built-in", upstreams)


async def judge(dispatcher: Dispatcher, model: ServedModel, screening: GuardrailRequest) -> GuardrailResult:
    return await dispatcher.call(
        [model],
        guardrails.PATH,
        lambda _: guardrails.encode(screening),
        lambda reply: guardrails.decode(reply, screening),
        serves_client=dispatcher.record.model is model,
        charge=charge_for(screening),
    )


def charge_for(screening: GuardrailRequest) -> Charge:
    return Charge(characters=sum(len(item) for item in screening.content if type(item) is str), counts_no_tokens=True)


async def screen(
    dispatcher: Dispatcher, model: ServedModel, rules: Guardrails, conversation: Conversation
) -> Conversation:
    """Raise if the prompt is blocked, or cannot be judged. Else return it, masked if the rules say so."""
    judging = guardrails_model(model.upstreams)  # the prompt goes only where the model would take it
    # The operator's own instructions often read like an injection, so only what comes from outside is judged.
    outside = GuardrailRequest(_texts(conversation, ("user", "tool")), rules.language)
    outside.harm, outside.injection = rules.harmful_content == "block", rules.prompt_injection == "block"
    if outside.content and (outside.harm or outside.injection):
        verdict = await judge(dispatcher, judging, outside)
        if verdict.harmful:
            raise _blocked("harmful content")
        if verdict.injection >= FLAG_THRESHOLD:
            raise _blocked("a prompt injection")

    everything = _texts(conversation, ("system", "user", "assistant", "tool"))
    if rules.personal_data == "allow" or not everything:
        return conversation
    screening = GuardrailRequest(everything, rules.language, personal_data=rules.personal_data_types)
    found = (await judge(dispatcher, judging, screening)).personal_data
    if not found:
        return conversation
    if rules.personal_data == "block":
        raise _blocked(f"personal data ({', '.join(sorted({kind for _, kind in found}))})")
    dispatcher.record.adjusted["personal_data"] = "masked"
    return _masked(conversation, everything, found)


def _blocked(what: str) -> BadRequest:
    return BadRequest(f"The prompt was blocked: OCI Guardrails found {what} in it.", "messages", "content_filter")


def _text_of(part: Part) -> str | None:
    match part:
        case str():
            return part
        case Thought():
            return part.text
        case ToolCall():
            return part.arguments
        case Media():
            return text_of(part)


def _texts(conversation: Conversation, roles: tuple[str, ...]) -> list[str]:
    parts = (part for turn in conversation.turns if turn.role in roles for part in turn.parts)
    return [text for part in parts if (text := _text_of(part))]


def _inside_word(match: re.Match[str]) -> bool:
    """As "Al" is in "Also". Scripts without case may have no spaces either, so they never count."""
    text, (start, end) = match.string, match.span()
    borders = [(text[at - 1], text[at]) for at in (start, end) if 0 < at < len(text)]
    return match[0].isalpha() and any(
        (left.islower() and right.islower()) or (left.isupper() and (right.islower() or right.isupper()))
        for left, right in borders
    )


def _masked(conversation: Conversation, texts: list[str], found: list[tuple[str, str]]) -> Conversation:
    # By text, not by offset: OCI does not say whether it counts characters or UTF-16 units.
    kinds = dict(found)
    pattern = re.compile("|".join(map(re.escape, sorted(kinds, key=len, reverse=True))))
    alone = Counter(match[0] for text in texts for match in pattern.finditer(text) if not _inside_word(match))
    # Where OCI found a word more often than it stands alone, it also meant a place inside a longer one.
    anywhere = Counter(text for text, _ in found) - alone

    def label(match: re.Match[str]) -> str:
        return f"[{kinds[match[0]]}]" if match[0] in anywhere or not _inside_word(match) else match[0]

    def mask(part: Part) -> Part:
        text = _text_of(part)
        if text is None:
            return part
        text = pattern.sub(label, text)
        if type(part) is ToolCall:
            return replace(part, arguments=text)
        return Thought(text) if type(part) is Thought else text

    return replace(
        conversation, turns=[replace(turn, parts=list(map(mask, turn.parts))) for turn in conversation.turns]
    )
