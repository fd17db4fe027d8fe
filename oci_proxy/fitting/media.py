"""Fits images, sounds, videos and documents to a model: as they are, as their text, or as a stand-in."""

import base64
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase

from oci_proxy.core.conversation import Media, Part, Turn
from oci_proxy.core.errors import BadRequest
from oci_proxy.core.media_types import type_of_name
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.settings import Profile

_TEXT_TYPES = ("data:text/", "data:application/json", "data:application/xml", "data:image/svg+xml")
_USUAL_TYPES = {"image": "image/jpeg", "audio": "audio/mpeg", "video": "video/mp4", "document": "application/pdf"}
_HEAD = 200  # A data: URI states its type and encoding within this many characters.
_MAX_QUOTED_ADDRESS = 2000


def link_of(media: Media) -> str | None:
    """The web address, whether it is bare or in OCI's `data:TYPE;uri,ADDRESS` form. None for inline data."""
    if not media.url.startswith("data:"):
        return media.url
    header = media.url[:_HEAD].partition(",")[0]
    return media.url[len(header) + 1 :] if header.endswith(";uri") else None


def media_type(media: Media) -> str:
    if media.url.startswith("data:"):
        return media.url[5:_HEAD].partition(",")[0].partition(";")[0].lower()
    guessed = type_of_name(media.url.partition("?")[0].partition("#")[0]) or ""
    fits_kind = media.kind == "document" or guessed.startswith(media.kind)
    return guessed if guessed and fits_kind else _USUAL_TYPES[media.kind]


def is_inline_pdf(media: Media) -> bool:
    header, _, start = media.url[:_HEAD].partition(",")
    is_inline = header.startswith("data:") and header.endswith(";base64")
    return is_inline and (media_type(media) == "application/pdf" or start.startswith("JVBERi0"))  # This is "%PDF-".


def is_text_file(url: str) -> bool:
    return url.startswith(_TEXT_TYPES)


def plain_text(url: str) -> str | None:
    """The content of a text file in a data: URI, or None. Any model can read that as ordinary text."""
    if not is_text_file(url):
        return None
    try:
        return base64.b64decode(url.partition(";base64,")[2]).decode("utf-8-sig") or None
    except ValueError:
        return None


def text_of(media: Media) -> str | None:
    return plain_text(media.url) if media.text is None else media.text or None


def obstacle(media: Media, profile: Profile) -> str | None:
    """What about the media the model does not take, or None if it can be sent as it is."""
    if media.kind not in profile.media or media.kind not in CHAT_FORMATS[profile.api_format].media:
        return f"{media.kind} input"
    if not profile.media_links and link_of(media) is not None:
        return f"{media.kind} input as a web address rather than a data: URI"
    stated = media_type(media)
    if any(fnmatchcase(stated, pattern) for pattern in profile.refused_media):
        return f"{media.kind} input of the type {stated}"
    return None


def first_obstacle(attached: list[Media], profile: Profile) -> str | None:
    """What keeps a model from taking all of these, as they are or as text."""
    images = 0
    for media in attached:
        if (problem := obstacle(media, profile)) is None:
            images += media.kind == "image"
        elif not is_inline_pdf(media) and text_of(media) is None:
            return problem
    if profile.max_images and images > profile.max_images:
        return f"{images} images, more than {profile.max_images} at once"
    return None


def media_in(turns: list[Turn]) -> list[Media]:
    return [part for turn in turns for part in turn.parts if type(part) is Media]


def newest_media(turns: list[Turn]) -> list[Media]:
    """The media of the message that the user has just sent, which is the only media that the user can take back."""
    for at in range(len(turns) - 1, -1, -1):
        turn = turns[at]
        if turn.role == "user":
            attached = media_in([turn])
            # Chat has no place for media in a result, so clients such as Cline send it in a message of its own.
            from_tool = at > 0 and turns[at - 1].role == "tool" and len(attached) == len(turn.parts)
            return [] if from_tool else attached
        if turn.role != "system" and (turn.role == "tool" or turn.calls or at < len(turns) - 1):
            break  # Only the start of the answer may follow the message.
    return []


def refusal(problem: str, model_name: str, way_out: str = "") -> BadRequest:
    message = f"'messages' holds {problem}, which {model_name} does not take. {way_out}".rstrip()
    return BadRequest(message, "messages", "unsupported_content")


def fit_media(turns: list[Turn], model_name: str, profile: Profile, adjusted: dict[str, str]) -> list[Turn]:
    """Replace what the model cannot take, or raise if the user has just sent it."""
    if problem := first_obstacle(newest_media(turns), profile):
        raise refusal(problem, model_name)
    sent: Counter[str] = Counter()

    def fit(media: Media) -> Part:
        problem = obstacle(media, profile)
        if not problem and media.kind == "image" and sent["image"] == profile.max_images:
            problem = "any more images"
        if not problem:
            sent[media.kind] += 1
            if media.detail not in (None, "auto"):
                adjusted["detail"] = "dropped"  # OCI lists other values, but supports only AUTO.
            return _addressed(media, profile)
        if (text := text_of(media)) is not None:
            adjusted.setdefault(f"messages.{media.kind}", "text")
            return text
        adjusted[f"messages.{media.kind}"] = "omitted"
        source = (link_of(media) or media_type(media))[:_MAX_QUOTED_ADDRESS]
        return f"[The {media.kind} here ({source}) was left out, because this model cannot take {problem}.]"

    fitted = []
    for turn in reversed(turns):  # Where images are limited, the latest ones are kept.
        if Media in map(type, turn.parts):
            parts = [fit(part) if type(part) is Media else part for part in reversed(turn.parts)]
            turn = replace(turn, parts=parts[::-1])
        fitted.append(turn)
    return fitted[::-1]


def _addressed(media: Media, profile: Profile) -> Media:
    """Oracle documents a web address as `data:TYPE;uri,ADDRESS` for GENERIC, and as a bare one for COHEREV2."""
    link = link_of(media)
    if link is None:
        return media
    return replace(media, url=f"data:{media_type(media)};uri,{link}" if profile.api_format == "generic" else link)
