"""Turns the token ids that LangChain sends back into text, if the vocabulary is at hand. It is never downloaded."""

import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from oci_proxy.core.errors import BadRequest

if TYPE_CHECKING:
    from tiktoken import Encoding

# The name under which tiktoken caches cl100k_base, and the hash that keeps it from fetching the file again.
CACHED_NAME = "9b5ad71b2ce5302211f9c61530b329a4922fc6a4"
CONTENT_HASH = "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"
_ADVICE = (
    "In LangChain, pass check_embedding_ctx_length=False to OpenAIEmbeddings so that it sends text. Or install the "
    "proxy's `tokens` extra and set TIKTOKEN_CACHE_DIR to a folder that holds the cl100k_base vocabulary."
)


def decode_tokens(rows: list[list[int]]) -> list[str]:
    """Blocks while it loads the vocabulary."""
    usual = os.environ.get("DATA_GYM_CACHE_DIR", os.path.join(tempfile.gettempdir(), "data-gym-cache"))
    try:
        encoding = _load(os.environ.get("TIKTOKEN_CACHE_DIR", usual))
    except (ImportError, OSError):
        raise BadRequest(f"'input' holds token ids, which OCI cannot embed. {_ADVICE}", "input") from None
    try:
        return [encoding.decode(row) for row in rows]
    except (KeyError, OverflowError):
        raise BadRequest(f"'input' holds a token id that is not in cl100k_base. {_ADVICE}", "input") from None


@cache
def _load(folder: str) -> "Encoding":
    import tiktoken

    if not folder or hashlib.sha256(Path(folder, CACHED_NAME).read_bytes()).hexdigest() != CONTENT_HASH:
        raise FileNotFoundError(CACHED_NAME)
    return tiktoken.get_encoding("cl100k_base")
