"""The neutral forms of the tasks other than generation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from oci_proxy.core.conversation import Media

FLAG_THRESHOLD = 0.5  # OCI's scores are either 0 or 1, so any threshold between them would do.


@dataclass(slots=True)
class EmbeddingRequest:
    """A request to embed texts or images."""

    inputs: list[str | Media]
    input_type: str
    truncate: str
    dimensions: int | None


@dataclass(slots=True)
class RerankRequest:
    """A request to order documents by their relevance to a query."""

    query: str
    documents: list[str]
    top_n: int | None
    max_chunks: int | None
    max_tokens: int | None


@dataclass(slots=True)
class SpeechRequest:
    """A request to read a text aloud."""

    text: str
    voice: str
    encoding: str
    language: str


@dataclass(slots=True)
class GuardrailRequest:
    """Content for OCI's guardrails to judge as a whole, and the checks to run on it."""

    content: Sequence[str | Media]
    language: str = "en"
    harm: bool = False
    injection: bool = False
    personal_data: list[str] | None = None  # The kinds of personal data to find, under OCI's names.


@dataclass(slots=True)
class GuardrailResult:
    """What OCI's guardrails found."""

    harm: dict[str, float] = field(default_factory=dict)  # The keys are OCI's categories, in lower case.
    injection: float = 0
    personal_data: list[tuple[str, str]] = field(default_factory=list)  # Each finding is its text and its kind.

    @property
    def harmful(self) -> bool:
        return any(score >= FLAG_THRESHOLD for score in self.harm.values())
