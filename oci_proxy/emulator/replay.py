"""Plays back the captures of `oci-proxy verify`. A call gets the reply of the capture with the same request."""

import re
from base64 import b64decode
from hashlib import sha256
from typing import Any

import orjson

from oci_proxy.emulator.errors import Json
from oci_proxy.emulator.playback import EVENT_STREAM, Reply, Script

MAX_TEXT = 2000
KEPT_TEXT = 24  # This keeps the type of a data URI, and none of the lengths in its file's header.
_OCID = re.compile(r"ocid1\.(\w+)\.[\w.-]*\w")
_STAND_INS = {
    "compartmentId": "ocid1.compartment.oc1..scrubbed",
    "server_url": "https://mcp.example.com/",
    "vector_store_ids": ["vs_scrubbed"],
}


def without_ocids(text: str) -> str:
    """Each OCID becomes a digest of itself, so that two dedicated endpoints stay apart."""

    def stand_in(found: re.Match[str]) -> str:
        digest = sha256(found[0].encode()).hexdigest()[:12]
        return found[0] if "..scrubbed" in found[0] else f"ocid1.{found[1]}.oc1..scrubbed{digest}"

    return _OCID.sub(stand_in, text)


def portable(request: Any) -> Any:
    """A request's body as a capture holds it: the same for every tenancy, and with long texts cut."""
    if isinstance(request, dict):
        return {key: _STAND_INS.get(key) or portable(value) for key, value in request.items()}
    if isinstance(request, list):
        return [portable(item) for item in request]
    if isinstance(request, str):
        return f"{request[:KEPT_TEXT]}[cut]" if len(request) > MAX_TEXT else without_ocids(request)
    return request


class Replay:
    """The captured replies, by their requests. Of two captures of one request, the later counts."""

    def __init__(self) -> None:
        self._replies: dict[bytes, tuple[Script, bytes, bool]] = {}

    def __len__(self) -> int:
        return len(self._replies)

    def load(self, text: str) -> None:
        """Add the captures of a file, which has one JSON object a line."""
        for number, line in enumerate(text.split("\n"), 1):
            try:
                if line.strip():
                    self._add(orjson.loads(line))
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise ValueError(f"line {number} is not a capture of `oci-proxy verify` ({error!r})") from None

    def find(self, method: str, path: str, body: Any) -> tuple[Script, Reply] | None:
        if (found := self._replies.get(_key(method, path, body))) is None:
            return None
        script, data, stays_open = found
        return script, Reply([(0, data)], streamed=script.content_type == EVENT_STREAM, stays_open=stays_open)

    def _add(self, capture: Json) -> None:
        request, reply = capture["request"], capture["reply"]
        data = b64decode(reply["base64"]) if "base64" in reply else reply["text"].encode()
        script = Script(reply["status"], content_type=reply["content_type"].partition(";")[0])
        key = _key(request["method"], request["path"], request["body"])
        self._replies[key] = (script, data, bool(reply.get("stayed_open")))


def _key(method: str, path: str, body: Any) -> bytes:
    try:
        return orjson.dumps([method, path, portable(body)], option=orjson.OPT_SORT_KEYS)
    except (RecursionError, orjson.JSONEncodeError):
        return b""  # No capture is nested so deeply.
