"""Turns an exchange into a capture that names no tenancy. Of the headers, only the content type is kept."""

import re
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

import orjson

from oci_proxy.catalog.model import ServedModel
from oci_proxy.emulator.replay import portable, without_ocids
from oci_proxy.formats.errors import scrub
from oci_proxy.verify.exchange import Exchange
from oci_proxy.verify.probe import Probe

AUDIO_BYTES = 4096
HIDDEN = "[scrubbed]"
_VENDORS = ("meta.", "cohere.", "openai.", "xai.", "google.")
_ERROR_KEYS = ("error", "message", "errorMessage")
_SHAPE_KEYS = ("type", "object", "status", "role", "code", "server_label", "model", "method", "path")
_OWNER_KEY = re.compile(r"(?i)tenan|namespace|principal|organi[sz]ation|authorization|signature|api_?key|safety_id")
_OWN_KEYS = ("attributes", "input_schema", "metadata")  # Even the names within these are the user's.


def _any_of(words: Iterable[str | None]) -> str:
    return "|".join(map(re.escape, sorted(filter(None, words), key=len, reverse=True))) or "(?!)"


class Scrubber:
    """Removes OCIDs, credentials and what OCI's errors say of a tenancy, and the given words wherever they stand."""

    def __init__(self, words: Iterable[str | None], models: Iterable[ServedModel]) -> None:
        self._words = re.compile(_any_of(words), re.IGNORECASE)
        # An endpoint's name may be a plain word such as "chat". It is removed only from what a reply says.
        names = (name for one in models if one.definition.endpoint_id for name in (one.name, one.model_id))
        own = _any_of(name for name in names if not name.startswith(_VENDORS))
        self._names = re.compile(rf"\b(?:{own})\b")

    def capture(self, model: ServedModel, probe: Probe, exchange: Exchange) -> bytes:
        """One line of the captures file."""
        request, body = exchange.request, portable(exchange.request.body)
        if request.body and "servingMode" in request.body:
            body = portable({"compartmentId": ""}) | body
        if probe.private and exchange.request.body:  # The second call of such a probe repeats part of a reply.
            body["input"] = [item if item["type"] == "message" else self._value(item, True) for item in body["input"]]
        reply: dict[str, Any] = {"status": exchange.status, "content_type": exchange.content_type}
        if exchange.status == 200 and not re.search("json|text", exchange.content_type):
            reply["base64"] = b64encode(exchange.body[:AUDIO_BYTES]).decode()
        else:
            reply["text"] = self._body(exchange, probe.private)
        if exchange.stayed_open:
            reply["stayed_open"] = True
        asked = {"method": request.method, "path": self._plain(request.base + request.path), "body": self._all(body)}
        line = {"probe": probe.name, "model": self._plain(model.quota_name), "request": asked, "reply": reply}
        return orjson.dumps(line) + b"\n"

    def _body(self, exchange: Exchange, private: bool) -> str:
        text = exchange.body.decode(errors="replace")
        if "event-stream" not in exchange.content_type:
            return self._document(text, private)
        # Each line is rewritten where it stands, since the separators are part of what is captured.
        return re.sub(
            r"(?m)^(data: ?)?([^\r\n]+)",
            lambda line: (line[1] or "") + self._document(line[2], private and bool(line[1])),
            text,
        )

    def _document(self, text: str, private: bool) -> str:
        try:
            document = orjson.loads(text)
        except orjson.JSONDecodeError:
            return HIDDEN if private and text != "[DONE]" else self._said(scrub(text))
        return orjson.dumps(self._value(document, private)).decode()

    def _value(self, node: Any, private: bool, key: str = "", in_error: bool = False) -> Any:
        if _OWNER_KEY.search(key) and node:
            return HIDDEN
        in_error = in_error or key == "error" or (key in _ERROR_KEYS and isinstance(node, str))
        if isinstance(node, dict):
            kept = {} if private and key in _OWN_KEYS else node
            return {self._plain(name): self._value(value, private, name, in_error) for name, value in kept.items()}
        if isinstance(node, list):
            return [self._value(item, private, key, in_error) for item in node]
        if not isinstance(node, str):
            return node
        if private and (key not in _SHAPE_KEYS or not re.fullmatch(r"[\w./-]*", node)):
            return HIDDEN
        if in_error:  # An error's message is often the vendor's own JSON.
            return self._document(node, False) if node.startswith(("{", "[")) else self._said(scrub(node))
        return self._said(node)

    def _all(self, node: Any) -> Any:
        if isinstance(node, dict):
            return {key: self._all(value) for key, value in node.items()}
        if isinstance(node, list):
            return [self._all(item) for item in node]
        return self._plain(node) if isinstance(node, str) else node

    def _said(self, text: str) -> str:
        return self._names.sub(HIDDEN, self._plain(text))

    def _plain(self, text: str) -> str:
        return self._words.sub(HIDDEN, without_ocids(text))
