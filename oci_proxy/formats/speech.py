"""Speech on OCI's OpenAI-compatible endpoint."""

import struct

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import bad_reply
from oci_proxy.core.tasks import SpeechRequest
from oci_proxy.formats.errors import raise_if_error

BASE = "/openai/v1"
PATH = "/audio/speech"
SAMPLE_RATE = 24_000  # Raw samples do not state their rate, and OpenAI's clients play them at this one.
_UNKNOWN_LENGTH = b"\xff" * 4
_WAV_HEADER_BYTES = 4096


def encode(request: SpeechRequest, model: str, voice: str) -> Json:
    return {
        "model": model,
        "input": request.text,
        "voice": voice,
        "response_format": request.encoding,
        "language": request.language,
        "output_format": {"sample_rate": SAMPLE_RATE},
    }


def decode(audio: bytearray, media_type: str) -> bytearray:
    if not audio or media_type.startswith(("application/json", "text/")):
        raise_if_error(jsonio.as_object(audio.decode(errors="replace")) or {})
        raise bad_reply("holds no audio")
    # OCI may write a WAV header before it knows the lengths. Players would take the file to be hours long.
    if audio.startswith(b"RIFF" + _UNKNOWN_LENGTH):
        struct.pack_into("<I", audio, 4, len(audio) - 8)
        if (at := audio.find(b"data" + _UNKNOWN_LENGTH, 0, _WAV_HEADER_BYTES)) > 0:
            struct.pack_into("<I", audio, at + 4, len(audio) - at - 8)
    return audio
