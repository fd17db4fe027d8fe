"""A call to OCI and its reply as it arrived. Probes judge the raw reply, since the decoders hide differences."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import orjson

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import UpstreamError
from oci_proxy.formats.errors import read_error
from oci_proxy.upstream.transport import NATIVE_API


class Inconclusive(Exception):
    """The reply says nothing about the rule."""


@dataclass(frozen=True, slots=True)
class Request:
    """A call, without the compartment and the headers that the upstream adds."""

    path: str
    body: Json | None
    base: str = NATIVE_API
    method: Literal["GET", "POST"] = "POST"

    @property
    def key(self) -> bytes:
        return orjson.dumps([self.method, self.base, self.path, self.body])


@dataclass
class Exchange:
    """A request and OCI's reply to it."""

    request: Request
    status: int
    content_type: str
    body: bytes
    stayed_open: bool = False
    is_second: bool = False  # It answers the second request of a probe.

    @cached_property
    def error(self) -> UpstreamError:
        return read_error(self.status, self.body, {}, 0)

    @property
    def data_lines(self) -> list[str]:
        lines = self.body.decode(errors="replace").split("\n")
        return [line[5:].strip() for line in lines if line.startswith("data:")]

    @cached_property
    def documents(self) -> list[Json]:
        """The events of a stream, or the one whole reply."""
        texts = self.data_lines if "event-stream" in self.content_type else [self.body.decode(errors="replace")]
        return [document for text in texts if (document := jsonio.as_object(text))]

    def values(self, key: str) -> list[Any]:
        """Whatever the reply holds under this key, at any depth and in any format."""
        return values_in(self.documents, key)

    def items(self, kind: str) -> list[Json]:
        """The output items of one type, in a reply of the Responses endpoint."""
        finished = [event["item"] for event in self.documents if event.get("type") == "response.output_item.done"]
        return [item for item in finished or self.documents[0].get("output") or () if item.get("type") == kind]

    @property
    def text(self) -> str:
        return "".join(text for text in self.values("text") if isinstance(text, str))

    @property
    def was_cut(self) -> bool:
        return any(str(reason).lower() in ("length", "max_tokens") for reason in self.values("finishReason"))


def values_in(node: Any, key: str) -> list[Any]:
    return [value for value in _walk(node, key) if value]


def _walk(node: Any, key: str) -> Iterator[Any]:
    if isinstance(node, list):
        for item in node:
            yield from _walk(item, key)
    elif isinstance(node, dict):
        for name, value in node.items():
            if name == key:
                yield value
            elif name != "chatHistory":  # COHERE repeats the request there.
                yield from _walk(value, key)
