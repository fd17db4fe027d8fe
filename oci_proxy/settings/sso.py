"""Single sign-on through an OpenID Connect provider."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, SecretStr, model_validator

from oci_proxy.core.errors import needs_extra
from oci_proxy.settings.addresses import is_loopback, page_origin, split_url
from oci_proxy.settings.base import Section, SettingError

Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


def secure_url(url: str) -> str:
    parts = split_url(url)
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        raise ValueError("must start with https://, unless it is on loopback")
    return url


SecureUrl = Annotated[str, AfterValidator(secure_url)]


class SingleSignOn(Section):
    """Accepts an OpenID Connect provider's tokens, and signs people in to the console. Needs the `sso` extra."""

    issuer: SecureUrl | None = None
    """The provider's issuer, exactly as its tokens give it. Setting it turns single sign-on on."""
    discovery_url: SecureUrl | None = None
    """Default: `/.well-known/openid-configuration` under the issuer."""
    audience: list[str] = []
    """A bearer token must be meant for one of these. Default: `client_id`."""
    client_id: str | None = None
    """The proxy's id at the provider."""
    client_secret: SecretStr | None = None
    """Its secret, unless it is a public client."""
    public_url: Annotated[SecureUrl, AfterValidator(page_origin)] | None = None
    """The origin at which browsers reach the proxy. Setting it turns the console's sign-in on."""
    scopes: list[str] = ["openid", "profile", "email"]
    """What a sign-in asks for. Some providers need `groups` too."""
    algorithms: list[Algorithm] = ["RS256", "ES256"]
    """The signatures that are accepted."""
    name_claim: str = "email"
    """The claim that names a person in logs and usage. Without it, `sub` does."""
    groups_claim: str = "groups"
    """The claim that lists a person's groups. Dots lead into a nested one."""
    teams: dict[str, str] = {}
    """From a group to a team. A person is in the first that matches."""
    default_team: str | None = None
    """The team of those in none of these groups. Default: they are refused, unless they are admins."""
    admin_groups: list[str] = []
    """Groups whose members are admins."""
    session_hours: float = Field(8, gt=0, le=720)
    """How long a sign-in to the console lasts."""
    max_keys: NonNegativeInt = 10
    """Max keys that one person may have."""
    key_days: PositiveInt = Field(90, le=3650)
    """Max days that such a key lasts."""
    ca_file: Path | None = None
    """Certificates to trust for the provider. Default: the system's."""

    def team_for(self, groups: list[str]) -> str | None:
        return next((team for group, team in self.teams.items() if group in groups), self.default_team)

    def is_admin(self, groups: list[str]) -> bool:
        return any(group in groups for group in self.admin_groups)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.issuer:
            if self.client_id or self.audience or self.public_url or self.teams or self.admin_groups:
                raise SettingError("is required. Add the provider's issuer URL", "issuer")
            return self
        if not find_spec("jwt"):
            raise ValueError(needs_extra("sso"))
        if not (self.audience or self.client_id):
            raise ValueError("needs `client_id` or `audience`, or tokens meant for other services would be accepted")
        if self.public_url and not self.client_id:
            raise SettingError("is needed to sign in to the console. Add it", "client_id")
        if not (self.teams or self.default_team or self.admin_groups):
            raise ValueError("would let nobody in. Add `teams`, `default_team` or `admin_groups`")
        if not self.algorithms:
            raise SettingError("needs at least one, such as RS256", "algorithms")
        if self.ca_file and not self.ca_file.is_file():
            raise SettingError(f"there is no file {self.ca_file}", "ca_file")
        return self
