"""OCI Guardrails: verdicts on content, and a model's option to screen its prompts."""

from functools import partial

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Conversation
from oci_proxy.core.errors import BadRequest
from oci_proxy.core.tasks import FLAG_THRESHOLD, GuardrailRequest, GuardrailResult
from oci_proxy.fitting.masking import masked, texts_of
from oci_proxy.formats import guardrails
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.fanout import run_all
from oci_proxy.gateway.offload import offload
from oci_proxy.settings import ModelDefinition, Profile
from oci_proxy.settings.models import Guardrails

GUARDRAILS = "oci-guardrails"
LARGE_FINDINGS = 200  # Compiling a pattern for more would hold up the loop.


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


async def screen_all(
    dispatcher: Dispatcher, models: list[ServedModel], conversations: list[Conversation]
) -> list[Conversation]:
    for model in models:  # A fallback's rules apply too, since the prompt may reach it.
        if rules := model.definition.guardrails:
            conversations = await run_all([partial(_screen, dispatcher, model, rules, one) for one in conversations])
    return conversations


async def _screen(
    dispatcher: Dispatcher, model: ServedModel, rules: Guardrails, conversation: Conversation
) -> Conversation:
    """Raise if the prompt is blocked, or cannot be judged. Else return it, masked if the rules say so."""
    record = dispatcher.record
    judging = guardrails_model(model.upstreams)  # the prompt goes only where the model would take it
    # The operator's own instructions often read like an injection, so only what comes from outside is judged.
    outside = GuardrailRequest(await offload(record, texts_of, conversation, ("user", "tool")), rules.language)
    outside.harm, outside.injection = rules.harmful_content == "block", rules.prompt_injection == "block"
    if outside.content and (outside.harm or outside.injection):
        verdict = await judge(dispatcher, judging, outside)
        if verdict.harmful:
            raise _blocked("harmful content")
        if verdict.injection >= FLAG_THRESHOLD:
            raise _blocked("a prompt injection")

    everything = await offload(record, texts_of, conversation, ("system", "user", "assistant", "tool"))
    if rules.personal_data == "allow" or not everything:
        return conversation
    screening = GuardrailRequest(everything, rules.language, personal_data=rules.personal_data_types)
    found = (await judge(dispatcher, judging, screening)).personal_data
    if not found:
        return conversation
    if rules.personal_data == "block":
        raise _blocked(f"personal data ({', '.join(sorted({kind for _, kind in found}))})")
    record.adjusted["personal_data"] = "masked"
    if record.memory:
        record.memory.is_large |= len(found) > LARGE_FINDINGS
    return await offload(record, masked, conversation, everything, found)


def _blocked(what: str) -> BadRequest:
    return BadRequest(f"The prompt was blocked: OCI Guardrails found {what} in it.", "messages", "content_filter")
