"""What OCI speaks. Each format encodes the neutral request and decodes to the neutral reply. No I/O."""

from types import MappingProxyType

from oci_proxy.formats import cohere, cohere_v2, generic, responses

CHAT_FORMATS = MappingProxyType(
    {"generic": generic.FORMAT, "cohere": cohere.FORMAT, "cohere_v2": cohere_v2.FORMAT, "responses": responses.FORMAT}
)
