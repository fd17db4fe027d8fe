"""Speech, transcriptions and translations."""

import base64
import io
import wave

import aiohttp
import openai
import pytest

from oci_proxy.apis.audio import MAX_SPEECH_CHARACTERS
from oci_proxy.emulator import Script, Switches
from tests.support.agent_streams import oci_text
from tests.support.proxy import GEMINI, LLAMA
from tests.support.shared import validate

TTS = "xai.grok-tts"
SPEECH = {"model": TTS, "input": "Low tide.", "voice": "alloy"}
AUDIO = bytes(range(256)) * 4


@pytest.fixture
def transport():
    return "asyncio"


def form(name="tide.mp3", data=AUDIO, media_type=None, **fields):
    sent = aiohttp.FormData({"model": GEMINI} | fields, default_to_multipart=True)
    if name:
        sent.add_field("file", io.BytesIO(data), filename=name, content_type=media_type)
    return sent


async def transcribe(proxy, data, **options):
    return await proxy.request("POST", "/v1/audio/transcriptions", data=data, **options)


@pytest.mark.parametrize("transport", ["thread", "asyncio"])
async def test_speech_is_a_playable_file_in_a_mapped_voice(start_proxy, oci):
    oci.switches = Switches(speech_refuses_speed=True, wav_without_lengths=True)
    proxy, usage = await start_proxy(discovery=True, allow_unlisted_models=False), []
    proxy.gateway.observers.append(lambda caller, record: usage.append(record.usage))
    reply = await proxy.openai.audio.speech.create(**SPEECH, response_format="wav", speed=2)

    with wave.open(io.BytesIO(reply.content)) as file:
        assert (file.getframerate(), 44 + 2 * file.getnframes()) == (24_000, len(reply.content))
    assert reply.response.headers["content-type"] == "audio/wav"
    assert reply.response.headers["x-oci-proxy-adjusted"] == "speed=dropped, voice=sal"
    assert (oci.requests[-1].path, oci.requests[-1].json["voice"]) == ("/openai/v1/audio/speech", "sal")
    assert usage[0].speech_characters == len(SPEECH["input"])


async def test_every_voice_is_served_and_speech_fails_over(start_proxy, start_oci, oci):
    frankfurt = await start_oci(region="eu-frankfurt-1")
    proxy = await start_proxy(upstreams=[frankfurt.upstream(name="far"), oci.upstream(name="near", priority=1)])
    voices = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse Eve"
    for voice in voices.split():
        result = await proxy.post("/v1/audio/speech", SPEECH | {"voice": voice})
        assert (result.headers["content-type"], result.body[:2]) == ("audio/mpeg", b"\xff\xfb")
    assert frankfurt.requests[0].status == 404


async def test_speech_that_cannot_be_made_is_refused_by_name(proxy, oci):
    for name, value in [
        ("response_format", "opus"),
        ("stream_format", "sse"),
        ("voice", "nobody"),
        ("input", "a" * (MAX_SPEECH_CHARACTERS + 1)),
        ("input", ""),
        ("speed", 9),
    ]:
        result = await proxy.post("/v1/audio/speech", SPEECH | {name: value})
        assert (result.status, result.error["param"]) == (400, name)
    assert "/audio/speech" in (await proxy.chat(model=TTS)).error["message"]
    assert oci.requests == []

    oci.script(Script(body={"code": "500", "message": "No voice today"}))
    assert "No voice today" in (await proxy.post("/v1/audio/speech", SPEECH)).error["message"]


@pytest.mark.filterwarnings("ignore:deprecated")  # The package marks translations so.
async def test_a_chat_model_transcribes_and_translates(proxy, oci):
    audio, asked = proxy.openai.audio, {"model": GEMINI, "file": ("Tide.WAV", AUDIO)}
    transcript = await audio.transcriptions.create(**asked, language="de", prompt="Ebbe", timestamp_granularities=[])
    system, user = oci.requests[0].json["chatRequest"]["messages"]
    assert user["content"][0]["audioUrl"]["url"] == f"data:audio/wav;base64,{base64.b64encode(AUDIO).decode()}"
    assert [part["text"].rpartition(": ")[2] for part in user["content"][1:]] == ["de", "Ebbe"]
    assert "English" not in str(system)
    assert "You attached: audio" in transcript.text
    assert transcript.usage.input_tokens == oci.totals[GEMINI].input_tokens

    events = [event async for event in await audio.transcriptions.create(**asked, stream=True)]
    text = await audio.transcriptions.create(**asked, response_format="text")
    assert "".join(event.delta for event in events[:-1]) == events[-1].text == text.removesuffix("\n")
    translation = await audio.translations.create(**asked)
    assert "into English" in oci.requests[-1].body.decode()

    validate(transcript.to_dict(), "CreateTranscriptionResponseJson")
    validate(translation.to_dict(), "CreateTranslationResponseJson")
    for event in events:
        validate(event.to_dict(), "CreateTranscriptionResponseStreamEvent")


async def test_a_browsers_recording_is_known_by_its_type(proxy, oci):
    result = await transcribe(proxy, form("blob", media_type="audio/webm;codecs=opus", language=""))
    assert (result.status, result.headers.get("x-oci-proxy-adjusted")) == (200, None)
    assert b"data:audio/webm;base64," in oci.requests[0].body


async def test_a_transcript_that_was_cut_short_is_an_error(proxy, oci):
    for stream in (False, True):
        oci.script(Script(events=[oci_text("Low"), {"finishReason": "length"}]))
        with pytest.raises(openai.APIError, match="Split the audio"):
            reply = await proxy.openai.audio.transcriptions.create(model=GEMINI, file=("a.mp3", AUDIO), stream=stream)
            assert [event async for event in reply]


async def test_a_bad_upload_is_refused_by_name(start_proxy, oci):
    proxy = await start_proxy(limits={"request_bytes": 2 * len(AUDIO)})
    for sent, status, words in [
        (form(response_format="srt"), 400, "no timestamps"),
        (form(response_format="verbose_json"), 400, "'response_format'"),
        (form(**{"timestamp_granularities[]": "word"}), 400, "'timestamp_granularities'"),
        (form(model=LLAMA), 400, "takes no audio"),
        (form(temperature="nan"), 400, "'temperature'"),
        (form(name=None), 400, "'file' is required"),
        (form(data=b""), 400, "'file' is required"),
        (form("notes.txt"), 400, "flac, m4a"),
        (form(data=AUDIO * 3), 413, "larger than 2048 bytes"),
        (form(**{f"f{number}": "x" for number in range(300)}), 400, "more than 256 fields"),
        (b"{}", 415, "multipart/form-data"),
    ]:
        result = await transcribe(proxy, sent)
        assert (result.status, words in result.error["message"]) == (status, True), result.error
    cut = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.mp3"\r\n\r\nabc'
    for content_type, body in (("; boundary=b", cut), ("; boundary=b", b"nothing"), ("", cut)):
        result = await transcribe(proxy, body, headers={"Content-Type": f"multipart/form-data{content_type}"})
        assert result.status == 400
    assert oci.requests == []
