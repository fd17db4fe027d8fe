"""OpenAI's Responses API."""

from oci_proxy.apis.responses.items import item_page, references, with_ids
from oci_proxy.apis.responses.reply import ResponsesWriter
from oci_proxy.apis.responses.request import ResponsesRequest, decode

__all__ = ["ResponsesRequest", "ResponsesWriter", "decode", "item_page", "references", "with_ids"]
