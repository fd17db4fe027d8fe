"""Installs the released commit from git history, for the upgrade tests and the benchmark to run beside today's code."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
COMMIT = "f9f7fac5401867d56f87ae1ba42d330e0e2bd24e"
NAME = COMMIT[:7]
ENVIRONMENT = ROOT / ".venv-released"
PYTHON = ENVIRONMENT / "bin/python"


class InstallError(Exception):
    """The release could not be installed, and the message says why."""


def install(repository: Path = ROOT, environment: Path = ENVIRONMENT) -> str:
    """Installs the release with the versions that it pinned, unless that is done. Returns its name."""
    finished = environment / f".installed-{NAME}"
    if finished.exists():
        return NAME
    if not shutil.which("git"):
        raise InstallError(f"The release {NAME} is installed from git history, and git is not on PATH.")
    archive = subprocess.run(["git", "-C", repository, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        raise InstallError(
            f"The released commit {NAME} is not in this clone. Use a git clone with its whole history: "
            f"in a shallow one, run `git fetch --unshallow`.\n{archive.stderr.decode().strip()}"
        )
    print(f"Installing the release {NAME} in {environment.name}, once.", file=sys.stderr)
    pip = [str(environment / "bin/python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    # The release pinned its Valkey client among the development requirements.
    pins = ["--requirement", "requirements/run.txt", "--constraint", "requirements/dev.txt"]
    with TemporaryDirectory() as source:
        try:
            subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
            subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
            subprocess.run([*pip, "--no-compile", *pins, ".[valkey]"], cwd=source, check=True)
        except subprocess.CalledProcessError as error:
            raise InstallError(f"The release {NAME} could not be installed: {error}") from None
    finished.touch()
    return NAME


if __name__ == "__main__":
    try:
        install()
    except InstallError as error:
        sys.exit(str(error))
