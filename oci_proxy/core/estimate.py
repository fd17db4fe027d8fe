"""Token counts without a tokenizer, for where OCI gives none."""

import string
from math import ceil
from typing import assert_never

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Conversation, Media, Thought, ToolCall

CHARACTERS_PER_TOKEN = 4  # This is typical of English.
CAUTIOUS_CHARACTERS_PER_TOKEN = 2.5  # This suits dense code and JSON, and overcounts prose.
TOKENS_PER_TURN = 4
TOKENS_PER_TOOL = 16  # A chat template wraps each tool in some JSON.
TOKENS_PER_IMAGE = 1600
URL_CHARACTERS_PER_TOKEN = 100  # Documents, audio and video are counted by their encoded size.

# A long text is judged by this many evenly spaced excerpts, so that the time does not grow with it.
_EXCERPTS, _EXCERPT_LENGTH = 48, 128
# This reduces UTF-8 to the kind of each byte: a letter, a digit, a space, punctuation, the first byte of a character
# of two, three or four bytes, or one of its later bytes.
_KINDS = bytes.maketrans(
    (string.ascii_letters + string.digits + string.punctuation + "\t\r\n").encode() + bytes(range(0x80, 0x100)),
    b"a" * 52 + b"0" * 10 + b"." * 32 + b" \n\n" + b"-" * 64 + b"2" * 32 + b"3" * 16 + b"4" * 16,
)
# A tokenizer starts a token at most changes of kind. The weights were fitted to o200k_base and cl100k_base.
_WEIGHTS = (
    *((b"a", 0.06), (b" a", 1.02), (b".a", 0.7), (b".", 0.45), (b"\n", 1.0)),
    *((b"0", 0.6), (b" 0", 1.2), (b"a0", 1.2), (b"2", 0.35), (b"3", 0.92), (b"4", 1.8)),
)
_MAX_CHARACTERS_PER_TOKEN = 6  # This holds for text with no words, such as one long run of letters.


def text_tokens(text: str) -> int:
    """An estimate that is meant to be within a quarter of a real count, for prose, code and Chinese."""
    sample = text
    if len(text) > _EXCERPTS * _EXCERPT_LENGTH:
        sample = "".join([text[at : at + _EXCERPT_LENGTH] for at in range(0, len(text), len(text) // _EXCERPTS)])
    kinds = sample.encode().translate(_KINDS)
    tokens = sum([kinds.count(pattern) * weight for pattern, weight in _WEIGHTS])
    tokens = max(tokens, len(sample) / _MAX_CHARACTERS_PER_TOKEN)
    return ceil(tokens * len(text) / (len(sample) or 1))


def cautious_tokens(text: str) -> int:
    """A count that few texts exceed."""
    # Non-Latin scripts take about one token per character. Their extra UTF-8 bytes approximate that.
    extra_bytes = 0 if text.isascii() else len(text.encode()) - len(text)
    return ceil(len(text) / CAUTIOUS_CHARACTERS_PER_TOKEN) + extra_bytes // 2


def input_tokens(conversation: Conversation, *, cautious: bool = False) -> int:
    texts = [f"{tool.name} {tool.description} {jsonio.dumps(tool.parameters)}" for tool in conversation.tools]
    if conversation.output and conversation.output.schema:
        texts.append(jsonio.dumps(conversation.output.schema))
    tokens = TOKENS_PER_TURN * len(conversation.turns) + TOKENS_PER_TOOL * len(conversation.tools)
    for turn in conversation.turns:
        for part in turn.parts:
            # This runs for every message, and `isinstance` is cheaper than a class pattern.
            if isinstance(part, str):
                texts.append(part)
            elif isinstance(part, ToolCall):
                texts += (part.id, part.name, part.arguments)
            elif isinstance(part, Thought):
                texts.append(part.text)
            elif not isinstance(part, Media):
                assert_never(part)
            elif part.text:
                texts.append(part.text)
            else:
                by_size = 0 if part.kind == "image" else len(part.url) // URL_CHARACTERS_PER_TOKEN
                tokens += max(TOKENS_PER_IMAGE, by_size)
    return tokens + (sum(map(cautious_tokens, texts)) if cautious else text_tokens(" ".join(texts)))
