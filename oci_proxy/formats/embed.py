"""OCI's embedText action."""

from dataclasses import replace

from oci_proxy.core import estimate
from oci_proxy.core.conversation import Json, Media
from oci_proxy.core.errors import bad_reply
from oci_proxy.core.tasks import EmbeddingRequest

PATH = "/actions/embedText"
MAX_INPUTS_PER_CALL = 96
MAX_TOKENS_PER_CALL = 128_000


def batches(embedding: EmbeddingRequest, max_input_tokens: int | None) -> list[EmbeddingRequest]:
    """Split the inputs, in order, into batches that each fit one call. An image gets a call to itself."""
    runs: list[list[str | Media]] = []
    room = 0
    for item in embedding.inputs:
        tokens = MAX_TOKENS_PER_CALL
        if isinstance(item, str):
            tokens = min(estimate.cautious_tokens(item), max_input_tokens or tokens)
        if tokens > room or len(runs[-1]) == MAX_INPUTS_PER_CALL:
            runs.append([])
            room = MAX_TOKENS_PER_CALL
        runs[-1].append(item)
        room -= tokens
    return [replace(embedding, inputs=run) for run in runs]


def encode(batch: EmbeddingRequest) -> Json:
    request: Json = {
        "inputs": [item if isinstance(item, str) else item.url for item in batch.inputs],
        "inputType": "IMAGE" if isinstance(batch.inputs[0], Media) else batch.input_type.upper(),
        "truncate": batch.truncate.upper(),
    }
    if batch.dimensions:
        request["outputDimensions"] = batch.dimensions
    return request


def decode(reply: Json, batch: EmbeddingRequest) -> tuple[list[list[float]], int]:
    """One vector per input, and the tokens that the inputs used."""
    vectors = reply.get("embeddings") or reply["embeddingsByType"]["float"]
    if len(vectors) != len(batch.inputs):
        raise bad_reply(f"holds {len(vectors)} vectors for {len(batch.inputs)} inputs")
    if not all(type(vector) is list and vector and set(map(type, vector)) <= {float, int} for vector in vectors):
        raise bad_reply("holds a vector that is not a list of numbers")
    usage = reply.get("usage") or {}
    return vectors, int(usage.get("promptTokens") or usage.get("totalTokens") or 0)
