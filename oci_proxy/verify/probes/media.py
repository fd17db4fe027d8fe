"""Which media a model takes. That it takes an image does not show that it sees it, so no kind is ever added."""

import io
import struct
import wave
import zlib
from base64 import b64encode
from collections.abc import Callable
from fnmatch import fnmatchcase

from pypdf import PdfWriter

from oci_proxy.core.conversation import Media, MediaKind, Turn
from oci_proxy.verify.exchange import Request
from oci_proxy.verify.probe import Probe, Subject, adding, answered, never, removing, setting
from oci_proxy.verify.requests import chat, has_messages, is_generic

_SIDE = 64
_SOUND_TYPES = {"wav": "audio/wav", "mp3": "audio/mpeg"}


def _inline(kind: MediaKind, media_type: str, data: bytes) -> Media:
    return Media(kind, f"data:{media_type};base64,{b64encode(data).decode()}")


def _png() -> Media:
    header = struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + b"\xff\0\0" * _SIDE) * _SIDE)
    chunks = (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return _inline("image", "image/png", b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def _bmp() -> Media:
    pixels = b"\0\0\xff" * _SIDE * _SIDE
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, _SIDE, _SIDE, 1, 24)
    return _inline("image", "image/bmp", header + pixels)


def _pdf() -> Media:
    writer, file = PdfWriter(), io.BytesIO()
    writer.add_blank_page(200, 200)
    writer.write(file)
    return _inline("document", "application/pdf", file.getvalue())


def _silence() -> Media:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(bytes(32_000))
    return _inline("audio", "audio/wav", file.getvalue())


def _showing(subject: Subject, *media: Media, text: str = "Describe this in three words.") -> Request:
    return chat(subject, Turn("user", [text, *media]))


def _sees(subject: Subject) -> bool:
    return has_messages(subject) and "image" in subject.profile.media


def _kind(kind: MediaKind, sample: Callable[[], Media]) -> Probe:
    return Probe(
        f"media_{kind}",
        f"It refuses {kind} input.",
        lambda s: (has_messages if kind == "image" else is_generic)(s) and kind in s.profile.media,
        lambda s: _showing(s, sample()),
        assumed=never,
        if_true=removing("media", kind),
    )


def _in_detail(subject: Subject) -> Request:
    image = {"type": "IMAGE", "imageUrl": {"url": _png().url, "detail": "HIGH"}}
    content = [{"type": "TEXT", "text": "Describe this in three words."}, image]
    return chat(subject, raw={"messages": [{"role": "USER", "content": content}]})


def _hearing(encoding: str) -> Probe:
    def ask(subject: Subject) -> Request:
        sound = _inline("audio", _SOUND_TYPES[encoding], subject.speech[encoding])
        return _showing(subject, sound, text="Write down the words that are spoken.")

    return Probe(
        f"speech_heard_{encoding}",
        f"It misses the words of the speech model's {encoding} file.",
        lambda s: is_generic(s) and "audio" in s.profile.media and encoding in s.speech,
        ask,
        judge=answered(lambda e: "tide" not in e.text.lower()),
    )


PROBES = (
    _kind("image", _png),
    _kind("audio", _silence),
    _kind("document", _pdf),
    Probe(
        "media_two_images",
        "It refuses a second image.",
        _sees,
        lambda s: _showing(s, _png(), _png()),
        assumed=lambda p: p.max_images == 1,
        if_true=setting(max_images=1),
    ),
    Probe(
        "media_rare_type",
        "It refuses a BMP image.",
        _sees,
        lambda s: _showing(s, _bmp()),
        assumed=lambda p: any(fnmatchcase("image/bmp", pattern) for pattern in p.refused_media),
        if_true=adding("refused_media", "image/bmp"),
        switch="strict_media_types",
    ),
    Probe(
        "media_detail",
        "It refuses an image in high detail.",
        lambda s: _sees(s) and is_generic(s),
        _in_detail,
        switch="strict_images",
    ),
    Probe(
        "media_link",
        "It refuses an image's web address.",
        lambda s: _sees(s) and s.given.image_url,
        lambda s: _showing(s, Media("image", s.given.image_url or "")),
        assumed=lambda p: not p.media_links,
        if_true=setting(media_links=False),
        switch="strict_images",
    ),
    *map(_hearing, _SOUND_TYPES),
)
