import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.settings import find_config, load_settings
from tests.support.packaging import assert_holds_the_shipped_files, copy_source


def init(*arguments):
    return CliRunner().invoke(main, ["init", *map(str, arguments)])


def test_it_writes_the_shipped_files_into_a_new_folder(tmp_path):
    result = init(tmp_path / "a b/c")
    assert result.exit_code == 0 and f"--config '{tmp_path}/a b/c/oci-proxy.yaml'" in result.output
    assert_holds_the_shipped_files(tmp_path / "a b/c")


def test_the_config_is_found_and_loads_where_it_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert init().exit_code == 0
    assert find_config().resolve() == tmp_path / "oci-proxy.yaml"
    assert load_settings().upstreams[0].name == "main"


def test_it_overwrites_nothing_and_adds_what_is_missing(tmp_path):
    (tmp_path / "oci-proxy.yaml").write_text("port: 1")
    (tmp_path / "oci-proxy.service").symlink_to("elsewhere")
    result = init(tmp_path)
    assert (result.exit_code, result.output.count("Kept "), result.output.count("Wrote ")) == (0, 2, 2)
    assert (tmp_path / "oci-proxy.yaml").read_text() == "port: 1"
    assert not (tmp_path / "elsewhere").exists()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    result = init(tmp_path / "file/below")
    assert result.exit_code == 1 and "file/below: cannot be written: Not a directory." in result.output


@pytest.mark.slow
def test_an_installed_wheel_holds_the_files(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    copy_source(source)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, source], check=True)
    shutil.rmtree(source)
    subprocess.run([sys.executable, "-m", "oci_proxy", "init", tmp_path / "out"], cwd=site, check=True)
    assert_holds_the_shipped_files(tmp_path / "out")
