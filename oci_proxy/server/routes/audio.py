"""Speech, transcriptions and translations."""

from functools import partial

from aiohttp import web

from oci_proxy.apis import audio
from oci_proxy.core.conversation import Json
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.speech import Speak
from oci_proxy.gateway.operations.transcription import Transcribe
from oci_proxy.server.body import read_json
from oci_proxy.server.context import RECORD
from oci_proxy.server.forms import read_form
from oci_proxy.server.paths import with_deployment
from oci_proxy.server.replies import HttpSink
from oci_proxy.server.route import Route


class _FileSink(HttpSink):
    async def reply(self, body: Json) -> None:
        self.response = web.Response(body=body["content"], content_type=body["media_type"])


class _TextSink(HttpSink):
    async def reply(self, body: Json) -> None:
        self.response = web.Response(text=f"{body['text']}\n")


async def _speak(request: web.Request) -> web.StreamResponse:
    body = with_deployment(request, await read_json(request))
    return await _FileSink(request).serve(Speak(body, request[RECORD]))


async def _transcribe(request: web.Request, *, translate: bool) -> web.StreamResponse:
    record = request[RECORD]
    form, file = await read_form(request, audio.MAX_AUDIO_BYTES)
    if deployment := request.match_info.get("deployment"):
        form["model"] = [deployment]
    generation = await offload(record, partial(audio.decode_transcription, form, file, translate=translate))
    del file
    record.adjusted |= generation.adjusted
    record.streamed, record.keeps_reply = generation.stream, True
    sink = _TextSink(request) if form.get("response_format", [])[-1:] == ["text"] else HttpSink(request)
    return await sink.serve(Transcribe(generation, audio.TranscriptWriter()))


ROUTES = (
    Route("POST", "/audio/speech", _speak, "speech", metered=True),
    Route("POST", "/audio/transcriptions", partial(_transcribe, translate=False), "transcriptions", metered=True),
    Route("POST", "/audio/translations", partial(_transcribe, translate=True), "translations", metered=True),
)
