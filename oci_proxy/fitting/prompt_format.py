"""Renders a conversation as the one raw prompt that a base or imported model wants."""

import re
from dataclasses import replace

from oci_proxy.core.conversation import Conversation, Turn
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.fitting.exchanges import exchanges_as_text
from oci_proxy.fitting.media import fit_media
from oci_proxy.fitting.turns import prefill_of, with_one_system
from oci_proxy.settings import ModelDefinition, Profile
from oci_proxy.settings.models import PromptFormat


def apply_prompt_format(
    conversation: Conversation, definition: ModelDefinition, adjusted: dict[str, str]
) -> Conversation:
    template = definition.prompt_format
    if template is None:
        return conversation
    if conversation.source == "chat" and template == "disabled":
        problem = f"The model '{definition.name}' has no chat format. Send its prompt to /v1/completions."
        raise ProxyError(404, problem, code="model_not_found", param="model")
    if isinstance(template, PromptFormat) and conversation.source != "verbatim":
        if conversation.tools:
            raise BadRequest("'tools' cannot be used with a model that has a prompt_format.", "tools")
        turns = fit_media(conversation.turns, definition.name, Profile(media=[]), adjusted)
        prompt = _render(_system_first(exchanges_as_text(turns, adjusted), adjusted), prefill_of(turns), template)
        conversation = replace(conversation, turns=[Turn("user", [prompt])])
    return replace(conversation, raw_prompt=True)


def _system_first(turns: list[Turn], adjusted: dict[str, str]) -> list[Turn]:
    """A template has one place for system text. The first such message takes it, wherever it stands."""
    at = next((at for at, turn in enumerate(turns) if turn.role == "system"), 0)
    return with_one_system([*turns[at : at + 1], *turns[:at], *turns[at + 1 :]], adjusted)


def _render(turns: list[Turn], prefill: str, template: PromptFormat) -> str:
    ending = template.trailing_assistant
    if prefill:  # The model's turn is left open, so that it continues the text.
        turns, ending = turns[:-1], template.assistant.partition("{instruction}")[0] + prefill
    systems = [turn.text for turn in turns if turn.role == "system"]

    def fill(text: str, instruction: str, system: str = "") -> str:
        values = {
            "{instruction}": instruction.strip() if template.strip_whitespace else instruction,
            "{system}": system,
        }
        # One pass keeps a placeholder inside a message as text. No template library fits: in these templates every
        # other brace is literal, so str.format fails on `{"a": 1}`, and Jinja on `{#` and `{{`.
        return re.sub(r"\{instruction\}|\{system\}", lambda found: values[found[0]], text)

    message = systems[0] if systems else template.default_system_message
    present = message.strip() if template.strip_whitespace else message
    system = fill(template.system, message) if present or template.add_system_tags_even_if_message_is_empty else ""
    pieces = []
    if not template.system_in_user or not any(turn.role == "user" for turn in turns):
        pieces, system = [system], ""
    for turn in turns:
        if turn.role == "user":
            pieces.append(fill(template.user, turn.text, system))
            system = ""
        elif turn.role == "assistant":
            pieces.append(fill(template.assistant, turn.text))
    return "".join(pieces) + ending
