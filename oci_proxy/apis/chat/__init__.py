"""OpenAI's Chat Completions API."""

from oci_proxy.apis.chat.custom_calls import writer_for
from oci_proxy.apis.chat.reply import ChatWriter
from oci_proxy.apis.chat.request import decode

__all__ = ["ChatWriter", "decode", "writer_for"]
