"""The contract that each of OCI's chat formats fulfils."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from oci_proxy.core.conversation import Conversation, Json
from oci_proxy.formats.collector import Collector

CONTINUE = "Continue."  # This is the user's turn where a format needs one and the history has none.


@dataclass(frozen=True, slots=True)
class ChatFormat:
    """One of OCI's chat formats: what it supports, and how to encode a request and read a reply in it."""

    name: str  # This is the value of `apiFormat`.
    options: Mapping[str, str]  # This maps each supported neutral option to OCI's field.
    media: tuple[str, ...]
    encode_conversation: Callable[[Conversation], Json]
    read_event: Callable[[Json, Collector], None]
    read_whole: Callable[[Json, Collector], None]
    plain_schemas: bool = False  # If true, tool schemas must be simplified first.
    forces_calls: bool = True
    names_calls: bool = True
    call_ids: bool = True  # If false, each result repeats its call, so the order of results does not matter.

    def encode(self, conversation: Conversation, *, stream: bool) -> Json:
        """The `chatRequest` for a conversation that has been fitted to this format."""
        request: Json = {"apiFormat": self.name}
        request |= {self.options[name]: value for name, value in conversation.options.items()}
        request |= self.encode_conversation(conversation)  # This overwrites the options that need a special shape.
        if stream:
            request |= {"isStream": True, "streamOptions": {"isIncludeUsage": True}}
        return request | conversation.extension


SHARED_OPTIONS = {
    "max_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
    "seed": "seed",
}
