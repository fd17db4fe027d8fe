"""Settings for the cache of replies."""

from pydantic import Field, PositiveFloat

from oci_proxy.settings.base import Section


class Cache(Section):
    """Answers exact repeats of embeddings, rankings and generations at temperature 0 from the state store."""

    enabled: bool = False
    """Turns the cache on."""
    lifetime: PositiveFloat = 86400
    """Seconds for which an entry is served."""
    max_bytes: int = Field(512 * 1024 * 1024, ge=64 * 1024)
    """The size of all entries together. Past it, the oldest go."""
