"""Settings from `OCI_PROXY_*` variables."""

import re
from collections.abc import Mapping

from pydantic_settings import EnvSettingsSource

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.errors import nearest
from oci_proxy.settings.files import LocatedText, Place, unquote

PREFIX = "OCI_PROXY_"
CONFIG_VARIABLE = "OCI_PROXY_CONFIG"
SYSTEM_CONFIG_VARIABLE = "OCI_PROXY_SYSTEM_CONFIG"
FILE_VARIABLES = (CONFIG_VARIABLE, SYSTEM_CONFIG_VARIABLE)
# Kubernetes sets these in every pod for each Service whose name starts with oci-proxy.
SERVICE_LINK = r"OCI_PROXY_(\w+_)?(SERVICE_(HOST|PORT\w*)=.*|PORT_\d+_(TCP|UDP|SCTP)\w*=.*|PORT=(tcp|udp|sctp)://.*)"


class TextEnvSource(EnvSettingsSource):
    """Even with decoding off, the stock source parses JSON under a `dict` setting, and the value loses its place."""

    def decode_complex_value(self, field_name: str, field: object, value: object) -> object:
        return value


def own_variables(source: EnvSettingsSource) -> dict[str, LocatedText]:
    """The `OCI_PROXY_*` variables among those that `source` read from the environment."""
    variables = {name.upper(): value or "" for name, value in source.env_vars.items()}
    return {
        name: LocatedText.at(Place(name), unquote(variables[name])) for name in variables if name.startswith(PREFIX)
    }


def with_variables(source: EnvSettingsSource, variables: Mapping[str, LocatedText]) -> EnvSettingsSource:
    """Makes `source` read these variables, after refusing those that it would silently ignore."""
    settings = {
        name: value
        for name, value in variables.items()
        if value and name not in FILE_VARIABLES and not re.fullmatch(SERVICE_LINK, f"{name}={value}")
    }
    source.env_vars = {name.lower(): value for name, value in settings.items()}
    used = source()
    for name, value in settings.items():
        if (first := name.removeprefix(PREFIX).lower().partition("__")[0]) not in used:
            where = f"{value.place}: {name}" if value.place.line else name
            raise ConfigError(f"{where}: is not a setting. {_suggest(first, source.settings_cls.model_fields)}")
        if whole := next((settings[other] for other in settings if name.startswith(f"{other}__")), None):
            raise ConfigError(f"{value.place}: sets a part of what {whole.place} sets as a whole. Keep one.")
    return source


def _suggest(name: str, known: Mapping[str, object]) -> str:
    section, _, key = name.partition("_")
    guess = nearest(name, [*known, "config"])
    if section in known and key and guess in (section, None):
        guess = f"{section}__{key}"
    return f"Did you mean {PREFIX}{guess.upper()}?" if guess else "Remove it; `oci-proxy check` lists the settings."
