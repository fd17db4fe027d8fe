"""The README and the manual say what is so."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from oci_proxy.catalog.profiles import Families
from oci_proxy.cli import main
from oci_proxy.settings import Settings

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
API_PAGES = ["responses.md", "messages.md", "speech.md"]  # The examples of each print one answer.
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_readmes_commands_and_the_api_examples(tmp_path):
    start, curl, test = blocks(README, "sh")
    (program,) = blocks(README, "python")
    # `make run` uses the environment that the tests run in, and neither installs nor finds a config.
    flags = ["-f", ROOT / "Makefile", f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.run", "ARGS=--port 0"]
    options = {"cwd": tmp_path, "text": True, "env": {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}}
    with subprocess.Popen([*start.split(), *flags], stdout=subprocess.PIPE, process_group=0, **options) as run:
        try:
            address = next(found[1] for line in run.stdout if (found := re.search(r"Base URL +http://(\S+)/v1", line)))
            for command in (["sh", "-c", curl], [sys.executable, "-c", program]):
                command[-1] = command[-1].replace("127.0.0.1:8080", address)
                assert "This is the OCI emulator" in subprocess.check_output(command, **options)
            examples = [block for name in API_PAGES for block in blocks(ROOT / "docs" / name, "python")]
            program = "\n".join(examples).replace("127.0.0.1:8080", address)
            output = subprocess.check_output([sys.executable, "-c", program], **options)
            assert output.count("This is the OCI emulator") == len(API_PAGES)
        finally:
            os.killpg(run.pid, signal.SIGTERM)
    assert "-m pytest" in subprocess.check_output([*test.split(), "--dry-run", "-C", ROOT], **options)


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_every_page_is_in_the_readme():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in README.read_text()] == []


def test_commands_use_flags_that_exist():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("oci-proxy ")]
    assert len(commands) > 10
    for words in commands:
        command = main.get_command(None, words[0])
        names = iter(words[1:])
        while hasattr(command, "commands"):
            command = command.commands[next(names)]
        known = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, words


def test_config_examples_use_settings_that_exist():
    examples = [yaml.safe_load(block) for page in PAGES if page.name != "clients.md" for block in blocks(page, "yaml")]
    assert len(examples) > 10
    for example in examples:
        if "scrape_configs" in example:  # Prometheus's
            continue
        assert set(example) <= set(Settings.model_fields), example
        inline = [entry for entry in example.get("models", ()) if not isinstance(entry, str)]
        for definition in Settings(models=[entry for entry in inline if "upstreams" not in entry]).models:
            assert Families().profile(definition)
