"""Finds the config file, and lays the sources of settings over one another."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.base import as_list
from oci_proxy.settings.errors import explain
from oci_proxy.settings.files import (
    LocatedText,
    Place,
    parse_document,
    place_of,
    read_document,
    read_variables,
    resolve_path,
    with_place_of,
)
from oci_proxy.settings.root import Settings
from oci_proxy.settings.variables import (
    CONFIG_VARIABLE,
    PREFIX,
    SYSTEM_CONFIG_VARIABLE,
    TextEnvSource,
    own_variables,
    with_variables,
)

SYSTEM_CONFIG = "/etc/oci-proxy/config.yaml"


def find_config(explicit: Path | None = None) -> Path | None:
    """The config file in use. One that the user named is returned even if it is missing, so that loading says so."""
    return resolve_path(explicit) if explicit else _find_config(TextEnvSource(Settings), _dotenv())


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are not None, then variables, then `.env`, then the config file, then defaults."""
    # The stock `.env` and YAML sources are not used: they lose line numbers, and the first expands `${...}` in secrets.
    source, dotenv = TextEnvSource(Settings), _dotenv()
    path = resolve_path(config) if config else _find_config(source, dotenv)
    data = _read_config(path) if path else {}
    for variables in (dotenv, own_variables(source)):
        data = _overlay(data, with_variables(source, variables)())
    for name, value in flags.items():
        if value is not None:
            data = _overlay(data, {LocatedText.at(Place(f"--{name.replace('_', '-')}"), name): value})
    return validate_settings(data)


def validate_settings(data: dict[str, Any]) -> Settings:
    """Settings from `data` alone. `Settings(**data)` would read the environment again."""
    settings = Settings.__new__(Settings)
    try:
        BaseModel.__init__(settings, **data)
    except ValidationError as error:
        raise explain(error, Settings, data) from None
    return settings


def _find_config(source: TextEnvSource, dotenv: dict[str, LocatedText]) -> Path | None:
    variables = own_variables(source)
    if named := variables.get(CONFIG_VARIABLE) or dotenv.get(CONFIG_VARIABLE):
        return resolve_path(named)
    user = resolve_path(source.env_vars.get("xdg_config_home") or "~/.config") / "oci-proxy/config.yaml"
    system = resolve_path(variables.get(SYSTEM_CONFIG_VARIABLE) or dotenv.get(SYSTEM_CONFIG_VARIABLE) or SYSTEM_CONFIG)
    usual = (Path("oci-proxy.yaml"), Path("conf/config.yaml"), user, system)
    return next((path for path in usual if os.path.exists(path)), None)


def _dotenv() -> dict[str, LocatedText]:
    return read_variables(Path(".env"), PREFIX) if os.path.isfile(".env") else {}


def _read_config(path: Path) -> dict[str, Any]:
    data = read_document(path)
    if not isinstance(data, dict | None):
        raise ConfigError(f"{path}:1: must hold settings, as in `port: 8080`, with a space after each colon.")
    # Editors read `$schema`, and `x-` keys are a home for YAML anchors.
    keys = [key for key in data or () if key != "$schema" and not key.startswith("x-")]
    return {with_place_of(key, key.lower()): data[key] for key in keys} if data else {}


def _overlay(lower: Any, upper: Any) -> Any:
    """Mappings merge, and anything else is replaced. `UPSTREAMS__0__REGION` changes one entry of a list."""
    if isinstance(lower, dict) and isinstance(upper, str) and upper.startswith("{"):
        upper = parse_document(upper)
    if not isinstance(upper, dict):
        return upper
    numbered = bool(upper) and all(str(key).isdecimal() for key in upper)
    if isinstance(lower, str):
        lower = as_list(lower) if numbered else parse_document(lower)
    if isinstance(lower, list) and place_of(upper):
        if not numbered:
            raise ConfigError(f"{place_of(upper)}: say which entry of the list it changes, as in UPSTREAMS__0__REGION.")
        lower = {str(index): entry for index, entry in enumerate(lower)}
    elif lower and isinstance(lower, dict) and numbered and not all(str(key).isdecimal() for key in lower):
        lower = {"0": lower}
    if not isinstance(lower, dict):
        return upper
    # A key carries its place, so the upper source's key must replace the lower one's.
    kept = {key: value for key, value in lower.items() if key not in upper}
    return kept | {key: _overlay(lower.get(key), value) for key, value in upper.items()}
