"""How each agent is started, and the calls with which a model does the task in it."""

import asyncio
import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from tests.agents.task import LOGS, QUERY, SUBTASK, SUBTASK_ANSWER, TASK, TICKET, text_of

HERE = Path(__file__).parent
KEY = "sk-made-up-for-the-agents"
# The logs pass this limit. Codex's own is more than most windows.
EARLY_COMPACTION = {"model_auto_compact_token_limit": 21_000}
PATCH = "*** Begin Patch\n*** Update File: gate.txt\n@@\n-The gate is shut.\n+The gate is open.\n*** End Patch\n"
# Codex has no tool for PDFs, so its models run a program.
READ_PDF = f"""{sys.executable} -c 'import pypdf; print(pypdf.PdfReader("berths.pdf").pages[0].extract_text())'"""


async def run(script, arguments, environment, folder):
    """Runs an npm package's command, which inherits nothing. Returns its exit code, its answer and its log."""
    node, home = shutil.which("node"), folder.parent / "home"
    assert node, "Node.js is needed"
    home.mkdir()
    process = await asyncio.create_subprocess_exec(
        *(node, HERE / "node_modules" / script, *arguments),
        env={"HOME": str(home), "TMPDIR": str(folder.parent), "PATH": os.defpath, "DO_NOT_TRACK": "1"} | environment,
        cwd=folder,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(100):
            answer, log = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, answer.decode(), log.decode()


def mcp_arguments(folder):
    return ["-I", str(HERE / "mcp_server.py"), str(folder.parent / "tickets.jsonl")]


async def claude_code(url, folder):
    servers = {"mcpServers": {"desk": {"command": sys.executable, "args": mcp_arguments(folder)}}}
    allowed = "Read,Edit,Agent,WebSearch,mcp__desk"
    arguments = ["-p", TASK, "--mcp-config", json.dumps(servers), "--allowedTools", allowed]
    environment = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return await run("@anthropic-ai/claude-code/cli-wrapper.cjs", arguments, environment, folder)


def claude_code_steps(folder, shrink_window):
    def read(name):
        return "Read", {"file_path": str(folder / name)}

    yield "parallel", [read("one.txt"), read("two.txt"), read("gate.txt")]
    yield "edit", [("Edit", {"file_path": str(folder / "gate.txt"), "old_string": "shut", "new_string": "open"})]
    yield "load tools", [("ToolSearch", {"query": "select:WebSearch,mcp__desk__file_ticket"})]
    yield "mcp", [("mcp__desk__file_ticket", TICKET)]
    yield "sub-agent", [("Agent", {"description": "Ask of boats", "prompt": SUBTASK, "run_in_background": False})]
    yield "image", [read("chart.png")]
    yield "pdf", [read("berths.pdf")]
    yield "search", [("WebSearch", {"query": QUERY})]
    prompt = yield "first log", [read(LOGS[0])]
    # Claude Code takes the window to be a million tokens, and so compacts only once OCI has refused a request.
    shrink_window(prompt.tokens + 6000)
    yield "compaction", [read(LOGS[1])]


async def codex(url, folder, model=None, more_settings=None):
    settings = {
        "openai_base_url": f"{url}/v1",
        "analytics.enabled": False,
        "feedback.enabled": False,
        "check_for_update_on_startup": False,
        "approval_policy": "never",
        "mcp_servers.desk.command": sys.executable,
        "mcp_servers.desk.args": mcp_arguments(folder),
        "mcp_servers.desk.required": True,
        "mcp_servers.desk.default_tools_approval_mode": "approve",
    } | (more_settings or {})
    arguments = [part for name, value in settings.items() for part in ("-c", f"{name}={json.dumps(value)}")]
    # Its sandbox makes and removes mount points in each writable folder, so two runs that share /tmp would race.
    arguments += ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"]
    arguments += ["--skip-git-repo-check", "--sandbox", "workspace-write", *(["--model", model] if model else [])]
    return await run("@openai/codex/bin/codex.js", ["exec", *arguments, TASK], {"CODEX_API_KEY": KEY}, folder)


def codex_steps(has_patch_tool=False, defers_tools=False):
    """Under any other name than its default, Codex offers plain functions, and the hosted web search."""

    def shell(command):
        return "exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000}

    yield "parallel", [shell("cat one.txt"), shell("cat two.txt")]
    yield "edit", [("apply_patch", {"input": PATCH}) if has_patch_tool else shell(f"apply_patch <<'END'\n{PATCH}END")]
    if defers_tools:
        yield "load tools", [("tool_search", {"query": query}) for query in ("file_ticket", "spawn_agent wait_agent")]
    yield "mcp", [("mcp__desk__file_ticket", TICKET)]
    prompt = yield "spawn", [("multi_agent_v1__spawn_agent", {"message": SUBTASK})]
    spawned = re.findall(r'"agent_id": ?"([^"]+)"', text_of(prompt, "TOOL"))
    yield "sub-agent", [("multi_agent_v1__wait_agent", {"targets": spawned, "timeout_ms": 60_000})]
    yield "image", [("view_image", {"path": "chart.png"})]
    yield "pdf", [shell(READ_PDF)]
    yield "compaction", [shell(f"cat {name}") for name in LOGS * 3]  # Each result is cut to 2,500 tokens.


def codex_default_steps(shrink_window):
    """Under its default model's name, Codex offers most tools inside one custom tool, which takes JavaScript."""

    def script(tool, argument, show="text"):
        return "functions__exec", {"input": f"{show}(await tools.{tool}({json.dumps(argument)}));"}

    def shell(command):
        return script("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000})

    yield "parallel", [shell("cat one.txt"), shell("cat two.txt")]
    yield "edit", [script("apply_patch", PATCH)]
    yield "mcp", [script("mcp__desk__file_ticket", TICKET)]
    subtask = {"task_name": "boats", "message": SUBTASK, "fork_turns": "none"}
    prompt = yield "sub-agent", [("collaboration__spawn_agent", subtask)]
    if SUBTASK_ANSWER not in text_of(prompt):  # An answer that has already come would not end the wait.
        yield "sub-agent", [("collaboration__wait_agent", {"timeout_ms": 60_000})]
    yield "image", [script("view_image", {"path": "chart.png"}, show="image")]
    yield "pdf", [shell(READ_PDF)]
    prompt = yield "search", [script("web__run", {"search_query": [{"q": QUERY}]})]
    shrink_window(prompt.tokens + 10_000)
    yield "logs", [shell(f"cat {name}") for name in LOGS]
    yield "compaction", [shell("cat one.txt")]  # The summary holds for this turn only if Codex has kept its item.
