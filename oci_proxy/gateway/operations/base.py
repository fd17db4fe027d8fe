"""The contract between an operation and the pipeline."""

from abc import ABC, abstractmethod

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.events import Usage
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.relay import Relay
from oci_proxy.gateway.reply_cache import ReplyCache
from oci_proxy.settings import Settings
from oci_proxy.settings.models import Kind


class Operation(ABC):
    """A decoded request. The pipeline calls its methods at most once each, in this order."""

    model: str | ServedModel  # a name to look up, or the stand-in for a service that has no models
    kind: Kind = "chat"
    is_flex = False  # The client asked for `service_tier: flex`, which is low priority.
    cache: ReplyCache | None = None

    async def prepare(self, models: list[ServedModel], settings: Settings) -> list[ServedModel]:
        """Finish whatever depends on the model, and return those of the models that may serve the request."""
        return models

    def input_tokens(self) -> int:
        """An estimate for the key's limits; zero where OCI counts no tokens."""
        return 0

    def worst_case(self, models: list[ServedModel]) -> list[Charge]:
        """The most that each of its calls may use on any of the models, to be held against a budget."""
        return [Charge(Usage(self.input_tokens()))]

    @abstractmethod
    async def perform(self, dispatcher: Dispatcher, models: list[ServedModel], relay: Relay) -> None:
        """Call OCI, and pass the reply on."""
