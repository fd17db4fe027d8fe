"""Token counts without a tokenizer, for where OCI gives none."""

from typing import assert_never

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Conversation, Media, Thought, ToolCall

CHARACTERS_PER_TOKEN = 4  # This is typical of English.
CAUTIOUS_CHARACTERS_PER_TOKEN = 2.5  # This suits dense code and JSON, and overcounts prose.
TOKENS_PER_TURN = 4
TOKENS_PER_IMAGE = 1600
URL_CHARACTERS_PER_TOKEN = 100  # Documents, audio and video are counted by their encoded size.


def text_tokens(text: str, characters_per_token: float = CHARACTERS_PER_TOKEN) -> int:
    # Non-Latin scripts take about one token per character. Their extra UTF-8 bytes approximate that.
    extra_bytes = 0 if text.isascii() else len(text.encode()) - len(text)
    return int(-(-len(text) // characters_per_token)) + extra_bytes // 2


def input_tokens(conversation: Conversation, *, cautious: bool = False) -> int:
    texts = [f"{tool.name} {tool.description} {jsonio.dumps(tool.parameters)}" for tool in conversation.tools]
    if conversation.output and conversation.output.schema:
        texts.append(jsonio.dumps(conversation.output.schema))
    tokens = TOKENS_PER_TURN * (len(conversation.turns) + len(conversation.tools))
    for turn in conversation.turns:
        for part in turn.parts:
            match part:
                case str():
                    texts.append(part)
                case Thought():
                    texts.append(part.text)
                case ToolCall():
                    texts += (part.id, part.name, part.arguments)
                case Media():
                    by_size = 0 if part.kind == "image" else len(part.url) // URL_CHARACTERS_PER_TOKEN
                    tokens += max(TOKENS_PER_IMAGE, by_size)
                case _:
                    assert_never(part)
    rate = CAUTIOUS_CHARACTERS_PER_TOKEN if cautious else CHARACTERS_PER_TOKEN
    return tokens + sum([text_tokens(text, rate) for text in texts])
