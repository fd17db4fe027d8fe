"""What a request carries in."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from oci_proxy.catalog.model import Allowed, BothLists
from oci_proxy.settings import ApiKey, Team
from oci_proxy.settings.quotas import Priority

ANONYMOUS = ApiKey.model_construct(name="anonymous")


@dataclass(slots=True)
class Caller:
    """Who is asking, and how the request arrived."""

    key: ApiKey | None = None  # None where no keys are set, or none was accepted
    headers: Mapping[str, str] = field(default_factory=dict)  # looked up in lower case
    method: str | None = None
    route: str | None = None  # the matched pattern, such as /v1/responses/{id}
    team: Team | None = None  # the key's
    priority: Priority | None = None  # None means the key's own

    @property
    def key_name(self) -> str:
        return (self.key or ANONYMOUS).name

    @property
    def owner(self) -> str:
        """Whose limits, budget and stored data these are. Unlike a name, it never passes to another key."""
        return (self.key or ANONYMOUS).owner

    @property
    def allowed_models(self) -> Allowed:
        own = self.key.models if self.key else None
        if self.team is None or self.team.models is None:
            return own
        return self.team.models if own is None else BothLists(own, self.team.models)
