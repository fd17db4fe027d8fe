"""Recognises values that were not meant as a client's key, and that anyone could guess."""

import os
import re

from oci_proxy.settings.files import resolve_path

OFF = r"(?i)none|null|nil|false|no|off|disabled?|unset|undefined|empty|n/a|no[-_ ]?(auth|keys?)|[0~-]"
ON = r"(?i)true|yes|on|enabled?|required|1"
PATH = r"(?i)(@?(~[\w-]*|\.{0,2})[/\\]|[a-z]:[/\\]|file:).*|.*([/\\]|\.(ya?ml|json|txt|env|toml|conf|csv|d))"


def why_not_a_key(text: str) -> str | None:
    """The problem and its fix, without the text itself."""
    if re.fullmatch(OFF, text.strip()):
        return (
            "is a word for `off`, but would work as a key. To ask for no key, remove `api_keys`; on a public "
            "address, also set `allow_unauthenticated: true`"
        )
    if _is_path(text):
        return (
            "looks like a path, and keys are not read from files. Put the keys themselves in `api_keys` or "
            "OCI_PROXY_API_KEYS. If this is the key, give its SHA-256 as `key_hash`"
        )
    return None


def _is_path(text: str) -> bool:
    path = resolve_path(text)
    if os.path.isfile(path) or ("/" in text and os.path.isdir(path)):
        return True
    # One random Base64 key in 32 starts or ends with a slash. Unlike a path, it is full of capitals.
    is_random = re.fullmatch(r"[\w+/-]{16,}=*", text.strip()) and len(re.findall("[A-Z]", text)) >= 4
    return not is_random and bool(re.fullmatch(PATH, text.strip()))
