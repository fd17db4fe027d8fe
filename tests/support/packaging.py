"""What the tests of an installed package share."""

import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHIPPED = {name: name for name in ("config.schema.json", "oci-proxy.service", "oci-proxy.socket")}
SHIPPED["oci-proxy.yaml"] = "config.example.yaml"


def copy_source(target):
    """Copies what a build reads, so that the build leaves nothing in the checkout."""
    for folder in ("oci_proxy", "conf"):
        shutil.copytree(ROOT / folder, target / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, target)


def assert_holds_the_shipped_files(folder):
    written = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert written == {name: (ROOT / "conf" / source).read_bytes() for name, source in SHIPPED.items()}
