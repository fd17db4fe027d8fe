"""OCI's own Responses endpoint, which alone runs hosted tools and serves a few models."""

from oci_proxy.formats.base import ChatFormat
from oci_proxy.formats.responses.reply import ResponsesDecoder, read_delta, read_response
from oci_proxy.formats.responses.request import OPTIONS, PATH, encode, encode_conversation

FORMAT = ChatFormat("RESPONSES", OPTIONS, ("image", "document"), encode_conversation, read_delta, read_response)

__all__ = ["FORMAT", "PATH", "ResponsesDecoder", "encode"]
