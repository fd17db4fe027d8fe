"""Files, in OpenAI's shape and in Anthropic's."""

from collections.abc import Mapping

from oci_proxy.apis.fields import filled, integer_in_text, invalid, join
from oci_proxy.core.bulk import STORED_FILE, StoredFile
from oci_proxy.core.conversation import Json, Media, MediaKind
from oci_proxy.core.media_types import type_of_name
from oci_proxy.core.times import DAY, HOUR, rfc3339

PURPOSES = ("assistants", "batch", "fine-tune", "vision", "user_data", "evals")
MIN_LIFETIME, MAX_LIFETIME, MAX_ANTHROPIC_LIFETIME = HOUR, 30 * DAY, 90 * DAY
MAX_NAME_LENGTH = 255


def stored_media(holder: Json, kind: MediaKind, at: str, detail: str | None = None) -> Media:
    """Stands for the file that `file_id` names, until the gateway has read it."""
    file_id = filled(holder, "file_id", str, at)
    if not file_id.startswith("file"):
        raise invalid(join(at, "file_id"), "is not the id of a file. Upload one to /v1/files")
    return Media(kind, STORED_FILE + file_id, detail)


def read_upload(
    form: Mapping[str, str], file_id: str, name: str, stated_type: str, size: int, now: int, *, is_anthropic: bool
) -> StoredFile:
    name = name.encode(errors="replace").decode() or "unnamed"
    if len(name) > MAX_NAME_LENGTH:
        raise invalid("file", f"has a name of more than {MAX_NAME_LENGTH} characters")
    if not size:
        raise invalid("file", "is empty")
    purpose = form.get("purpose", "user_data" if is_anthropic else "")
    if purpose not in PURPOSES:
        raise invalid("purpose", f"must be one of {', '.join(PURPOSES)}")
    if form.get("expires_after[anchor]", "created_at") != "created_at":
        raise invalid("expires_after.anchor", "must be created_at")
    field = "expires_in_seconds" if is_anthropic else "expires_after[seconds]"
    asked = integer_in_text(form, field, MIN_LIFETIME, MAX_ANTHROPIC_LIFETIME if is_anthropic else MAX_LIFETIME)
    lifetime = asked or (MAX_LIFETIME if purpose == "batch" else None)
    return StoredFile(file_id, name, _media_type(name, stated_type), purpose, size, now, lifetime and now + lifetime)


def _media_type(name: str, stated: str) -> str:
    stated = stated.partition(";")[0].strip().lower()
    if "/" in stated and stated.isascii() and len(stated) < 128 and stated != "application/octet-stream":
        return stated
    return type_of_name(name) or "application/octet-stream"


def file_body(file: StoredFile, *, is_anthropic: bool) -> Json:
    if is_anthropic:
        return {
            "id": file.id,
            "type": "file",
            "filename": file.filename,
            "mime_type": file.media_type,
            "size_bytes": file.size,
            "created_at": rfc3339(file.created_at),
            "expires_at": rfc3339(file.expires_at),
            "downloadable": True,
        }
    return {
        "id": file.id,
        "object": "file",
        "bytes": file.size,
        "created_at": file.created_at,
        "filename": file.filename,
        "purpose": file.purpose,
        "status": "processed",
        **({"expires_at": file.expires_at} if file.expires_at else {}),
    }


def deleted_body(file: StoredFile, *, is_anthropic: bool) -> Json:
    return {"id": file.id} | ({"type": "file_deleted"} if is_anthropic else {"object": "file", "deleted": True})
