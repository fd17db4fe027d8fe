"""What a speech model takes, and the audio that it gives."""

import struct
from functools import partial

from oci_proxy.apis.audio import MAX_SPEECH_CHARACTERS
from oci_proxy.formats import speech
from oci_proxy.verify.exchange import Request
from oci_proxy.verify.probe import Probe, Subject, answered, never

_WORDS = "Low tide is at noon. "


def speak(subject: Subject, **fields: object) -> Request:
    body = {
        "model": subject.model.quota_name,
        "input": _WORDS.strip(),
        "voice": subject.profile.voices.get("alloy", "sal"),
        "response_format": "wav",
        "language": "auto",
        "output_format": {"sample_rate": speech.SAMPLE_RATE},
    }
    return Request(speech.PATH, body | fields, speech.BASE)


def _speaks(subject: Subject) -> bool:
    return subject.profile.kind == "speech"


def _voice(voice: str) -> Probe:
    return Probe(
        f"speech_voice_{voice}",
        f"It refuses the voice {voice}.",
        lambda s: voice in s.profile.voices.values(),
        partial(speak, voice=voice),
        assumed=never,
        if_true=lambda p, _: {
            "voices": {name: p.voices.get("alloy", "sal") if own == voice else own for name, own in p.voices.items()}
        },
    )


def _encoding(name: str) -> Probe:
    ask = partial(speak, response_format=name)
    return Probe(f"speech_{name}", f"It refuses the format {name}.", _speaks, ask, assumed=never)


PROBES = (
    *map(_voice, ("ara", "eve", "leo", "rex", "sal")),
    *map(_encoding, ("wav", "mp3", "pcm")),
    Probe(
        "speech_rate",
        "Its audio is not at the 24 kHz that was asked for.",
        _speaks,
        speak,
        answered(lambda e: struct.unpack_from("<I", e.body, e.body.index(b"fmt ") + 12)[0] != speech.SAMPLE_RATE),
        assumed=never,
    ),
    Probe(
        "speech_lengths",
        "Its WAV files do not state their length.",
        _speaks,
        speak,
        answered(lambda e: e.body[4:8] == b"\xff" * 4),
        switch="wav_without_lengths",
    ),
    Probe("speech_speed", "It refuses a speed.", _speaks, partial(speak, speed=1.2), switch="speech_refuses_speed"),
    Probe(
        "speech_long",
        f"It refuses {MAX_SPEECH_CHARACTERS:,} characters.",
        lambda s: _speaks(s) and s.given.large,
        lambda s: speak(s, input=(_WORDS * MAX_SPEECH_CHARACTERS)[:MAX_SPEECH_CHARACTERS], response_format="mp3"),
        assumed=never,
    ),
)
