"""Fixtures: the package installed in three ways, each in a new environment outside the checkout."""

import shutil
import subprocess
import sys

import pytest
import yaml

from tests.install.user import User
from tests.support.packaging import copy_source

EXTRAS = "otel,s3,sso,tokens,valkey"
# One pytest worker takes all the tests of an install, so that it is made once.
INSTALLS = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("wheel", "git", "extras")]


def requirement(install, folder):
    copy_source(source := folder / "source")
    if install == "git":
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for step in (["init", "--quiet"], ["add", "."], [*author, "commit", "--quiet", "--message=Source"]):
            subprocess.run(["git", *step], cwd=source, check=True)
        return f"git+{source.as_uri()}"
    build = ["wheel", "--quiet", "--no-deps", "--wheel-dir", folder, source]
    subprocess.run([sys.executable, "-m", "pip", *build], check=True)
    (wheel,) = folder.glob("*.whl")
    return f"{wheel}[{EXTRAS}]" if install == "extras" else wheel


@pytest.fixture(scope="session", params=INSTALLS)
def install(request):
    return request.param


@pytest.fixture(scope="session")
def venv(install, tmp_path_factory):
    """It takes the newest libraries that fit, as a user's install does."""
    folder = tmp_path_factory.mktemp(install)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", requirement(install, folder)], check=True)
    shutil.rmtree(folder / "source")
    yield folder / "venv"
    shutil.rmtree(folder)  # The OCI SDK is large, and pytest keeps the folders of three runs.


@pytest.fixture(scope="session")
def upstreams(venv, tmp_path_factory):
    """The config that leads to the installed emulator."""
    owner = User(venv, tmp_path_factory.mktemp("emulator"))
    with owner.emulating():
        yield yaml.safe_load((owner.folder / "emulated/emulator-proxy.yaml").read_text())["upstreams"]


@pytest.fixture
def user(venv, upstreams, tmp_path):
    user = User(venv, tmp_path)
    user.configure(upstreams=upstreams)
    return user
