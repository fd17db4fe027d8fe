"""Embeddings, in as many calls as OCI's limits need."""

import asyncio
from functools import partial

from oci_proxy.apis import embeddings
from oci_proxy.apis.fields import filled, invalid
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core import estimate, jsonio
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Json, Media
from oci_proxy.core.events import Usage
from oci_proxy.core.tasks import EmbeddingRequest
from oci_proxy.formats import embed
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.fanout import CALLS_AT_ONCE, run_all
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.operations.embedding_reply import EmbeddingReply
from oci_proxy.gateway.operations.token_ids import decode_tokens
from oci_proxy.gateway.relay import Relay
from oci_proxy.settings import Settings

BYTES_PER_VECTOR = 64 * 1024  # 1,536 numbers as text, once from OCI and once for the client


class Embed(Operation):
    """Turns inputs into vectors. The body is decoded in `prepare`, since the model's defaults fill it in."""

    kind = "embedding"

    def __init__(self, body: Json) -> None:
        self.model = filled(body, "model", str)
        self._body = body

    @property
    def reply_bytes(self) -> int:
        """About the most memory that its vectors take at one time."""
        given = self._body.get("input")
        inputs = len(given) if type(given) is list and given and type(given[0]) is not int else 1
        return min(inputs, CALLS_AT_ONCE * embed.MAX_INPUTS_PER_CALL) * BYTES_PER_VECTOR

    async def prepare(self, models: list[ServedModel], settings: Settings) -> list[ServedModel]:
        model = models[0]
        body = model.with_defaults(self._body)
        if rows := embeddings.token_ids(body):
            body["input"] = await asyncio.to_thread(decode_tokens, rows)
        self._embedding = embeddings.decode(body, settings.embeddings)
        self._as_base64 = embeddings.wants_base64(body)
        _fit(self._embedding, model)
        # Another model's vectors would not match those already stored, so only a copy of this one may stand in.
        return [other for other in models if other.model_id == model.model_id]

    def input_tokens(self) -> int:
        return sum(estimate.text_tokens(item) for item in self._embedding.inputs if isinstance(item, str))

    def worst_case(self, models: list[ServedModel]) -> list[Charge]:
        return [_estimated(batch, models[0]) for batch in embed.batches(self._embedding, models[0].profile.context)]

    async def perform(self, dispatcher: Dispatcher, models: list[ServedModel], relay: Relay) -> None:
        batches = await offload(dispatcher.record, embed.batches, self._embedding, models[0].profile.context)
        reply = EmbeddingReply(relay, self._body["model"], len(batches))

        async def embed_and_write(number: int) -> None:
            batch, call = batches[number], partial(self._embed_batch, dispatcher, models)
            vectors = await (self.cache.embed(models, batch, self._as_base64, call) if self.cache else call(batch))
            await reply.add(number, vectors)

        await run_all([partial(embed_and_write, number) for number in range(len(batches))])
        await reply.end((dispatcher.record.usage or Usage()).input)

    async def _embed_batch(
        self, dispatcher: Dispatcher, models: list[ServedModel], batch: EmbeddingRequest
    ) -> list[bytes]:
        """Each input's vector, as the JSON that the client gets."""
        charge = _estimated(batch, models[0])

        def read_vectors(reply: Json) -> list[bytes]:
            floats, tokens = embed.decode(reply, batch)
            charge.usage = Usage(tokens)
            # Each batch is encoded as it arrives, since 2,048 vectors take 100 MB as floats and would stall the loop.
            vectors = map(embeddings.as_base64, floats) if self._as_base64 else floats
            return list(map(jsonio.compact, vectors))

        return await dispatcher.call(
            models,
            embed.PATH,
            lambda model: {"servingMode": model.serving_mode, **embed.encode(batch)},
            read_vectors,
            charge=charge,
        )


def _estimated(batch: EmbeddingRequest, model: ServedModel) -> Charge:
    texts = [item for item in batch.inputs if isinstance(item, str)]
    # OCI cuts an input to the model's context, so no more of it can become tokens.
    tokens = sum([min(count, model.profile.context or count) for count in map(estimate.text_tokens, texts)])
    tokens += estimate.TOKENS_PER_IMAGE * (len(batch.inputs) - len(texts))
    return Charge(Usage(tokens, estimated=True), sum(map(len, texts)))


def _fit(embedding: EmbeddingRequest, model: ServedModel) -> None:
    if "image" not in model.profile.media and any(isinstance(item, Media) for item in embedding.inputs):
        raise invalid("input", f"holds an image, which {model.name} does not take")
    if embedding.dimensions and (widths := model.profile.dimensions):
        if embedding.dimensions not in widths:
            raise invalid("dimensions", f"must be {' or '.join(map(str, widths))} for {model.name}")
        if len(widths) == 1:
            embedding.dimensions = None  # a model with one width refuses the field
