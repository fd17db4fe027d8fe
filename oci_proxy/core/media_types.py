"""The media type that a file's name suggests, and the kind of media that a type is."""

import mimetypes

from oci_proxy.core.conversation import MediaKind

_OFFICE = "application/vnd.openxmlformats-officedocument"
# Python's own table lacks these, or has an outdated name for them.
_TYPES = {
    ".webp": "image/webp",
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
    ".wav": "audio/wav",
    ".md": "text/markdown",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
}
_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}


def type_of_name(name: str) -> str | None:
    extension = "." + name.rpartition(".")[2].lower()
    return _TYPES.get(extension) or mimetypes.types_map.get(extension)


def kind_of_type(media_type: str) -> MediaKind | None:
    """None for anything but an image, a sound or a video."""
    return _KINDS.get(media_type.partition("/")[0])
