"""What a request carries in."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from oci_proxy.settings import ApiKey

ANONYMOUS = ApiKey.model_construct(name="anonymous")


@dataclass(slots=True)
class Caller:
    """Who is asking, and how the request arrived."""

    key: ApiKey | None = None  # None where no keys are set, or none was accepted
    headers: Mapping[str, str] = field(default_factory=dict)  # looked up in lower case
    method: str | None = None
    route: str | None = None  # the matched pattern, such as /v1/responses/{id}

    @property
    def key_name(self) -> str:
        return (self.key or ANONYMOUS).name

    @property
    def allowed_models(self) -> list[str] | None:
        return self.key.models if self.key else None
