"""OpenAI's Responses API."""

from oci_proxy.apis.responses.items import references
from oci_proxy.apis.responses.listing import ItemPage, full_form, with_ids
from oci_proxy.apis.responses.reply import ResponsesWriter, error_fields
from oci_proxy.apis.responses.request import ResponsesRequest, decode

__all__ = [
    "ItemPage",
    "ResponsesRequest",
    "ResponsesWriter",
    "decode",
    "error_fields",
    "full_form",
    "references",
    "with_ids",
]
