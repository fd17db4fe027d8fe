"""Turning text into speech."""

import asyncio

from oci_proxy.apis import audio
from oci_proxy.apis.fields import filled, invalid
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Json
from oci_proxy.core.events import Usage
from oci_proxy.formats import speech
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.relay import Relay
from oci_proxy.settings import Settings
from oci_proxy.upstream.failover import Target
from oci_proxy.upstream.replies import read_bytes

BYTES_PER_CHARACTER = 3200  # A second of speech has about 15 characters, and 48,000 bytes of raw samples.


class Speak(Operation):
    """Reads a text aloud. Its reply is a file, which the sink gets as `content` and `media_type`."""

    kind = "speech"

    def __init__(self, body: Json, record: RequestRecord) -> None:
        self.model = filled(body, "model", str)
        self._body, self._record = body, record

    async def prepare(self, models: list[ServedModel], settings: Settings) -> list[ServedModel]:
        self._request = audio.decode_speech(models[0].with_defaults(self._body), self._record.adjusted)
        self._voice(models[0])
        if self._record.memory:
            await self._record.memory.add(BYTES_PER_CHARACTER * len(self._request.text))
        return models

    def worst_case(self, models: list[ServedModel]) -> list[Charge]:
        return [self._charge()]

    def _charge(self) -> Charge:
        return Charge(Usage(speech_characters=len(self._request.text)))

    async def perform(self, dispatcher: Dispatcher, models: list[ServedModel], relay: Relay) -> None:
        request, record = self._request, self._record

        async def try_target(target: Target[ServedModel], is_retry: bool) -> bytearray:
            model, voice = target.model, self._voice(target.model)
            body = speech.encode(request, model.definition.endpoint_id or model.model_id, voice)
            with dispatcher.attempting(target, is_retry=is_retry) as attempt:
                charge = self._charge()
                try:
                    reply = await dispatcher.post(target, attempt, speech.PATH, body, base_path=speech.BASE)
                    data = await read_bytes(reply, dispatcher.settings.limits.reply_bytes)
                    content = speech.decode(data, reply.headers.get("content-type", ""))
                except asyncio.CancelledError:
                    record.add_charge(charge, attempt)  # The client left, but OCI has begun the work.
                    raise
                record.add_charge(charge, attempt)
                dispatcher.delivering(attempt)
            record.served_by = attempt
            if voice != request.voice.lower() and model.profile.voices:
                record.adjusted["voice"] = voice
            return content

        content = await dispatcher.fail_over(models, try_target)
        await relay.reply({"content": content, "media_type": audio.SPEECH_TYPES[request.encoding]})

    def _voice(self, model: ServedModel) -> str:
        voices, wanted = model.profile.voices, self._request.voice
        if not voices:
            return wanted
        if wanted.lower() in voices.values():
            return wanted.lower()
        if wanted.lower() not in voices:
            raise invalid("voice", f"must be one of {', '.join([*sorted(set(voices.values())), *voices])}")
        return voices[wanted.lower()]
