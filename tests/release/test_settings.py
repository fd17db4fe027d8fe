"""The first promise, for settings: a config that uses every released one loads, and each value arrives as written."""

import shutil
from pathlib import Path

import yaml
from pydantic import BaseModel, SecretStr

from oci_proxy.settings import find_config, load_settings
from tests.release.public import FILES, HERE, SURFACE


def compare(written, loaded, name=""):
    """Asserts that `loaded` holds what was written, and yields the name of each setting on the way."""
    if isinstance(loaded, BaseModel):
        for key, value in written.items():
            yield f"{name}.{key}".lstrip(".")
            yield from compare(value, getattr(loaded, key), f"{name}.{key}")
    elif isinstance(written, dict):
        for key, value in written.items():
            yield from compare(value, loaded[key], name)
    elif isinstance(written, list):
        for one, other in zip(written, loaded, strict=True):
            yield from compare(one, other, name)
    elif isinstance(loaded, SecretStr):
        assert loaded.get_secret_value() == written, name
    elif isinstance(loaded, Path):
        assert loaded.resolve() == Path(written).resolve(), name
    else:
        assert loaded == written, name


def test_a_config_with_every_released_setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in FILES:
        Path(name).touch()
    config = Path(shutil.copy(HERE / "every-setting.yaml", tmp_path))
    assert find_config(explicit=config) == config
    compared = set(compare(yaml.safe_load(config.read_text()), load_settings(config=config)))
    assert compared == set(SURFACE["settings"])
    assert load_settings(config, port=1234).port == 1234
