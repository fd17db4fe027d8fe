"""The person on whose behalf a client says that it asks."""

import re

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json

MAX_LENGTH = 1024


def end_user(body: Json) -> str | None:
    user = body.get("safety_identifier") or body.get("user")
    if not user and type(metadata := body.get("metadata")) is dict:
        user = metadata.get("user_id")
    if type(user) is int:
        return str(user)
    return _without_session(user[:MAX_LENGTH]) if user and type(user) is str else None


def _without_session(user: str) -> str:
    """Claude Code adds its session to the id, in one of two forms, which would make each session a new person."""
    if user.startswith("{") and (fields := jsonio.as_object(user)) and "session_id" in fields:
        return str(fields.get("account_uuid") or fields.get("device_id") or user)
    return re.sub(r"_session_[0-9a-f-]{36}$", "", user)
