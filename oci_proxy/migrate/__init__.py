"""Turns another gateway's settings into ours: one module per gateway."""

import os
from pathlib import Path

from oci_proxy.core.errors import ConfigError
from oci_proxy.migrate import jin, litellm, wang
from oci_proxy.migrate.draft import Draft
from oci_proxy.settings.files import read_document, read_variables
from oci_proxy.settings.loading import validate_settings

__all__ = ["Draft", "import_config"]

# The files to look for in a folder, the most specific first.
MARKERS = ("config.py", "app/config.py", "litellm_config.yaml", "config.yaml", "config.yml", "models.yaml", ".env")
KINDS = "jin38324's config.py, models.yaml or env file, Wang Defa's .env, a LiteLLM config, or a folder that holds one"


def import_config(path: Path) -> Draft:
    """Reads `path` and the files that belong with it. It runs none of them and writes nothing."""
    draft = _read(_main_file(path) if os.path.isdir(path) else path)
    try:
        validate_settings(draft.config())
    except ConfigError as error:
        raise ConfigError(f"{path}: holds a value that cannot be imported. Correct it there.\n{error}") from None
    return draft


def _main_file(folder: Path) -> Path:
    for name in MARKERS:
        if os.path.isfile(folder / name):
            return folder / name
    raise ConfigError(f"{folder}: holds nothing to import. Give {KINDS}.")


def _read(path: Path) -> Draft:
    if path.suffix.lower() == ".py":
        return jin.read(path, "config.py")
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        document = read_document(path)
        if isinstance(document, list):
            return jin.read(path, "models.yaml")
        if isinstance(document, dict) and document.keys() & {"model_list", "include"}:
            return litellm.read(path)
    elif (names := read_variables(path).keys()) & jin.OWN_VARIABLES:
        return jin.read(path, ".env")
    elif names & wang.SETTINGS.keys():
        return wang.read(path)
    raise ConfigError(f"{path}: is not a file that can be imported. Give {KINDS}.")
