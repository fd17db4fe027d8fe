"""Speech, which is silence of a length that follows the text's."""

import io
import wave

from oci_proxy.emulator.compatible import Project
from oci_proxy.emulator.errors import ApiError, Json, from_xai
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.playback import Reply

REGIONS = ("iad", "ord", "phx", "gru")
VOICES = ("ara", "eve", "leo", "rex", "sal")
MAX_CHARACTERS = 15_000
# This is one silent frame of MPEG-1 Layer III: mono, 32 kHz and 32 kbit/s, which lasts 36 ms.
_MP3_FRAME = b"\xff\xfb\x18\xc0".ljust(144, b"\0")
_FRAME_SECONDS = 0.036
_SILENT_SAMPLES = {"pcm": b"\0\0", "wav": b"\0\0", "mulaw": b"\xff", "alaw": b"\xd5"}


def speak(body: Json, model: Model, project: Project, switches: Switches, delay: float) -> Reply:
    if model.kind != "speech" or project.region_key not in REGIONS:
        raise ApiError(f"Entity with key {model.name} not found", 404)
    text, encoding = body["input"], body.get("response_format", "mp3")
    rate = body.get("output_format", {}).get("sample_rate", 24_000)
    problems = {
        f"input must have 1 to {MAX_CHARACTERS} characters": not 1 <= len(text) <= MAX_CHARACTERS,
        "Unknown voice": body["voice"].lower() not in VOICES,
        "language is required": not body.get("language"),
        f"Unsupported codec: {encoding}": encoding != "mp3" and encoding not in _SILENT_SAMPLES,
        "sample_rate must be from 8000 to 48000": not 8000 <= rate <= 48_000,
        "Streaming needs the WebSocket": body.get("stream"),
        "Argument not supported: speed": "speed" in body and switches.speech_refuses_speed,
    }
    if problem := next((problem for problem, found in problems.items() if found), None):
        raise from_xai(problem)
    if encoding == "mp3":
        return Reply([(delay, _MP3_FRAME * len(text))], "audio/mpeg")
    audio = _SILENT_SAMPLES[encoding] * round(rate * _FRAME_SECONDS) * len(text)
    return Reply([(delay, _wav(audio, rate, switches) if encoding == "wav" else audio)], f"audio/{encoding}")


def _wav(samples: bytes, rate: int, switches: Switches) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(samples)
    data, unknown = file.getvalue(), b"\xff" * 4
    return data[:4] + unknown + data[8:40] + unknown + data[44:] if switches.wav_without_lengths else data
