"""Codex and Claude Code, unchanged, do one task on every family that takes tools, against a strict emulator."""

import base64
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from oci_proxy.catalog.profiles import Families
from oci_proxy.emulator import Emulator, Switches
from oci_proxy.emulator.compatible.tools import PAGE
from oci_proxy.emulator.prompt import cohere_history, dump
from oci_proxy.settings import ModelDefinition, Profile
from tests.agents import agents, task
from tests.agents.task import ScriptedModel, text_of
from tests.support.proxy import GEMINI, GROK

IMPORTED = "imported-qwen"
FAMILIES = Families()
EXAMPLES = [row["example"] for row in FAMILIES.rows if "family" in row]
MODELS = [name for name in [*EXAMPLES, IMPORTED] if FAMILIES.profile(ModelDefinition(name=name)).tools]

# Nothing tells the proxy a dedicated model's output limit, or that a strict switch has taken an effort away.
LESSONS = ("'maxTokens': Value is greater", "reasoningEffort|reasoning_effort")

on_every_family = pytest.mark.parametrize("name", MODELS)


@dataclass
class Setup:
    name: str
    oci: Emulator
    url: str
    folder: Path
    profile: Profile
    logs: list

    def shrink_window(self, tokens):
        self.oci.models[self.name] = replace(self.oci.models[self.name], context=tokens)

    def failed_requests(self):
        return [line for line in self.logs if line["event"] == "request" and line.get("error")]

    def refusals(self):
        """OCI's refusals, without the first of each kind that the proxy learns from."""
        reasons = [record.reason for record in self.oci.requests if record.status != 200]
        for lesson in LESSONS:
            if first := next((reason for reason in reasons if re.search(lesson, reason)), None):
                reasons.remove(first)
        return reasons


@pytest.fixture
async def setup(name, oci, start_proxy, tmp_path, logs):
    oci.switches = Switches.strict()
    model = oci.models[name]
    # A retired family is served again, and the imported model gets a window that an agent's prompt fits.
    oci.models[name] = replace(model, retired=None, context=max(model.context, 128_000))
    definition = {"name": name, "aliases": ["claude-*", "gpt-*"], "endpoint_id": model.endpoint_id}
    if model.tools_as_text:
        definition["profile"] = {"tool_call_tags": True, "media": []}
    proxy = await start_proxy(
        upstreams=[oci.upstream(project_id=oci.project.id)],
        api_keys=[{"name": "agent", "key": agents.KEY}],
        models=[definition] if name == GROK else [definition, {"name": GROK}],
        hosted_tools={"search_model": GROK},
        allow_unlisted_models=False,
    )
    (folder := tmp_path / "work").mkdir()
    task.write_files(folder)
    return Setup(name, oci, proxy.url, folder, FAMILIES.profile(ModelDefinition(**definition)), logs)


def attached(prompt, kind):
    """The files of one kind that reached OCI."""
    links = [link for turn in prompt.turns for found, link in turn.media if found == kind]
    urls = [link.get("url") or link.get("image_url") or link["file_data"] for link in links]
    return [base64.b64decode(url.partition(",")[2]) for url in urls]


def exchanges(prompt):
    """Each call's arguments with its result, in the order of the calls."""
    calls = [arguments for turn in prompt.turns for _, arguments in turn.calls]
    if prompt.format != "COHERE":
        return list(zip(calls, [turn.text for turn in prompt.turns if turn.role == "TOOL"], strict=True))
    # Here each result repeats its call, and they stay in the order in which the agent finished them.
    given = [result for entry in cohere_history(prompt.request) for result in entry.get("toolResults", ())]
    results = {dump(result["call"]["parameters"]): dump(result["outputs"]) for result in given}
    return [(arguments, results[arguments]) for arguments in calls]


def check_task(setup, model, outcome):
    """What every agent must have done. The search and the PDF differ."""
    code, answer, log = outcome
    assert (code, answer.strip()) == (0, task.DONE), (log, setup.refusals(), setup.failed_requests())
    (first_call, first_result), (second_call, second_result), *_ = exchanges(model.after["parallel"])
    assert "one.txt" in first_call and "first buoy is red" in first_result
    assert "two.txt" in second_call and "second buoy is green" in second_result
    assert (setup.folder / "gate.txt").read_text() == "The gate is open.\n", text_of(model.after["edit"], "TOOL")

    assert "ticket 4711" in text_of(model.after["mcp"], "TOOL")
    assert json.loads((setup.folder.parent / "tickets.jsonl").read_text()) == task.TICKET
    assert len(model.subtasks) == 1
    assert task.SUBTASK_ANSWER in text_of(model.after["sub-agent"])

    if "image" in setup.profile.media:
        assert attached(model.after["image"], "IMAGE") == [(setup.folder / "chart.png").read_bytes()]
    else:
        assert "(image/png) was left out" in text_of(model.after["image"])

    assert any("ticket 4711" in text_of(prompt) for prompt in model.summaries)
    assert task.SUMMARY in text_of(model.after["compaction"])
    assert "ticket 4711" not in text_of(model.after["compaction"])


def check_search(model):
    assert [[tool["type"] for tool in prompt.request["tools"]] for prompt in model.searches] == [["web_search"]]
    assert PAGE["url"] in text_of(model.after["search"], "TOOL")


@on_every_family
async def test_claude_code(setup):
    model = setup.oci.responder = ScriptedModel(agents.claude_code_steps(setup.folder, setup.shrink_window))
    check_task(setup, model, await agents.claude_code(setup.url, setup.folder))
    check_search(model)
    if "document" in setup.profile.media:
        assert attached(model.after["pdf"], "DOCUMENT") == [(setup.folder / "berths.pdf").read_bytes()]
    else:
        assert task.PDF_TEXT in text_of(model.after["pdf"])
    assert {line["error"] for line in setup.failed_requests()} == {"context_length_exceeded"}
    assert all("token" in reason for reason in setup.refusals()), setup.refusals()


@on_every_family
async def test_codex_under_the_models_name(name, setup):
    model = setup.oci.responder = ScriptedModel(agents.codex_steps())
    outcome = await agents.codex(setup.url, setup.folder, name, agents.EARLY_COMPACTION)
    check_task(setup, model, outcome)
    assert task.PDF_TEXT in text_of(model.after["pdf"], "TOOL")
    # Here the search is a hosted tool beside the functions, so only a model that runs it can search.
    if "web_search" in setup.profile.hosted_tools:
        assert "web_search_call" in text_of(model.after["parallel"], "ASSISTANT")
    else:
        assert "cannot run in this conversation: web_search" in text_of(model.after["parallel"])
    assert setup.refusals() == setup.failed_requests() == []


@on_every_family
async def test_codex_under_its_defaults(setup):
    model = setup.oci.responder = ScriptedModel(agents.codex_default_steps(setup.shrink_window))
    check_task(setup, model, await agents.codex(setup.url, setup.folder))
    check_search(model)
    assert task.PDF_TEXT in text_of(model.after["pdf"], "TOOL")
    assert "buoy is red" in text_of(model.after["compaction"], "TOOL")
    assert setup.failed_requests() == []
    assert all("token" in reason for reason in setup.refusals()), setup.refusals()


@pytest.mark.parametrize("name", [GEMINI])
async def test_codex_as_the_manual_sets_it_up(name, setup):
    """With a provider of its own, Codex uses HTTP and the proxy's catalogue, and asks for the summary itself."""
    provider = {
        "name": "OCI",
        "base_url": f"{setup.url}/v1",
        "env_key": "CODEX_API_KEY",
        "model_catalog_url": f"{setup.url}/v1/models",
    }
    settings = {"model_provider": "oci"} | {f"model_providers.oci.{key}": value for key, value in provider.items()}
    model = setup.oci.responder = ScriptedModel(agents.codex_steps(has_patch_tool=True))
    check_task(setup, model, await agents.codex(setup.url, setup.folder, name, settings | agents.EARLY_COMPACTION))
    assert setup.refusals() == setup.failed_requests() == []


@pytest.mark.parametrize("name", [GEMINI])
async def test_codex_under_a_name_with_which_it_searches_for_tools(name, setup):
    model = setup.oci.responder = ScriptedModel(agents.codex_steps(has_patch_tool=True, defers_tools=True))
    check_task(setup, model, await agents.codex(setup.url, setup.folder, "gpt-5.5", agents.EARLY_COMPACTION))
    assert "mcp__desk__file_ticket" not in model.after["edit"].tools
    assert setup.refusals() == setup.failed_requests() == []
