"""What a probe is: a statement about a model, the request that tests it, and what follows for the model's profile."""

from collections.abc import Callable
from dataclasses import dataclass, field

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.conversation import Json
from oci_proxy.settings import Profile
from oci_proxy.verify.exchange import Exchange, Inconclusive, Request


@dataclass(frozen=True, slots=True)
class Given:
    """What the user and the upstream offer. A probe that needs something absent is left out."""

    has_project: bool = False
    is_bearer: bool = False
    large: bool = False
    image_url: str | None = None
    mcp_server: str | None = None
    vector_store: str | None = None
    refused_prompt: str | None = None


@dataclass(slots=True)
class Subject:
    """A model under test. Its `profile` takes each override as it is found, so later probes build on earlier ones."""

    model: ServedModel
    profile: Profile
    given: Given
    speech: dict[str, bytes] = field(default_factory=dict)  # All subjects share this audio, by its encoding.


def is_refused(exchange: Exchange) -> bool:
    if exchange.status not in (200, 400, 422):
        raise Inconclusive(exchange.error.message)
    return exchange.status != 200


def answered(judge: Callable[[Exchange], object]) -> Callable[[Exchange], bool]:
    """A judge of what a reply holds, which can say nothing of a refusal."""

    def checked(exchange: Exchange) -> bool:
        if exchange.status != 200:
            raise Inconclusive(exchange.error.message)
        return bool(judge(exchange))

    return checked


Fix = Callable[[Profile, Exchange], Json]


@dataclass(frozen=True, slots=True)
class Probe:
    """One doubtful rule. Its `statement` is worded so that it holds where a model is the harder to serve."""

    name: str
    statement: str
    applies: Callable[[Subject], object]
    ask: Callable[[Subject], Request]
    judge: Callable[[Exchange], bool] = is_refused
    # This makes a second request from the first reply. If there is one, its reply is the one that is judged.
    follow: Callable[[Subject, Exchange], Request | None] | None = None
    # Whether a profile takes the statement to hold. Without it, the proxy copes either way.
    assumed: Callable[[Profile], bool] | None = None
    if_true: Fix | None = None
    if_false: Fix | None = None
    switch: str | None = None  # The emulator's switch that makes the statement hold.
    gates: str | None = None  # If the statement holds, probes that need this are left out.
    needs: tuple[str, ...] = ("answers",)
    private: bool = False  # The reply may quote the user's own data, so its capture keeps only the shape.


def never(_: Profile) -> bool:
    return False


def setting(**fields: object) -> Fix:
    return lambda *_: dict(fields)


def adding(name: str, value: str) -> Fix:
    return lambda profile, _: {name: list(dict.fromkeys([*getattr(profile, name), value]))}


def removing(name: str, value: object) -> Fix:
    return lambda profile, _: {name: [one for one in getattr(profile, name) if one != value]}
