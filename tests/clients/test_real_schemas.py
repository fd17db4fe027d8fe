"""Every family takes the tools of real MCP servers, and schemas made by Pydantic and Zod, with all their parameters."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from oci_proxy.emulator import Switches
from tests.support.chat import sent
from tests.support.schemas import APIS, COHERE_V2, FAMILIES, answer_in, call_tool, property_names

pytestmark = pytest.mark.parametrize("transport", ["asyncio"])
HERE = Path(__file__).parent
SERVERS = {
    "mcp-server-everything": ["stdio"],
    "mcp-server-filesystem": ["."],
    "mcp-server-github": [],
    "mcp-server-memory": [],
    "notion-mcp-server": [],
    "playwright-mcp": [],
}


class Depth(IntEnum):
    SHALLOW = 23
    DEEP = 47


class ByName(BaseModel):
    by: Literal["name"]
    port: str = Field(pattern="^[A-Z]{5}$")


class ByPlace(BaseModel):
    by: Literal["place"]
    position: tuple[float, float]


Search = Annotated[ByName | ByPlace, Field(discriminator="by")]


class Leg(BaseModel):
    depth: Depth
    leaves: datetime
    to: Search
    cargo: dict[str, Annotated[int, Field(gt=0)]]
    extra: Any
    crew: int | list[str] | None = Field(description="How many, or who")
    later: list["Leg"] = []


@pytest.fixture
async def proxy(start_proxy, oci):
    oci.switches = Switches.strict()
    return await start_proxy(models=[COHERE_V2])


@asynccontextmanager
async def isolated_node(folder, *arguments):
    """Node.js with an empty environment, in a network that has nothing but loopback."""
    unshare, node = shutil.which("unshare"), shutil.which("node")
    assert unshare and node, "unshare and Node.js are needed"
    pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        unshare, "--map-root-user", "--net", node, *arguments, env={}, cwd=folder, limit=2**24, **pipes
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def ask(server, method, **parameters):
    server.stdin.write(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": parameters}).encode())
    server.stdin.write(b"\n")
    async for line in server.stdout:
        if (message := json.loads(line)).get("id") == method:
            return message["result"]
    raise AssertionError(f"The server ended without answering {method}.")


async def assert_every_family_takes(proxy, oci, tools):
    for model in FAMILIES:
        for api in APIS:
            assert isinstance(await call_tool(proxy, api, model, tools), dict)
            for offered, schema in zip(sent(oci)["tools"], tools.values(), strict=True):
                offered = offered.get("function", offered)
                parameters = offered.get("parameterDefinitions") or offered.get("parameters", {}).get("properties", {})
                assert schema.get("properties", {}).keys() <= parameters.keys(), (model, offered)
                text = json.dumps(offered)
                assert [name for name in property_names(schema) if name not in text] == [], (model, offered)
    assert {record.status for record in oci.requests} == {200}


@pytest.mark.parametrize("name", SERVERS)
async def test_the_tools_of_an_mcp_server(proxy, oci, name, tmp_path):
    async with isolated_node(tmp_path, HERE / "mcp/node_modules/.bin" / name, *SERVERS[name]) as server:
        client = {"name": "oci-proxy-tests", "version": "1"}
        await ask(server, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        server.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        listed = (await ask(server, "tools/list"))["tools"]
    assert len(listed) >= 5
    await assert_every_family_takes(proxy, oci, {tool["name"]: tool["inputSchema"] for tool in listed})


async def test_schemas_made_by_zod(proxy, oci, tmp_path):
    async with isolated_node(tmp_path, HERE / "programs/zod_schemas.js") as program:
        tools = json.loads(await program.stdout.readline())
    await assert_every_family_takes(proxy, oci, tools)


async def test_schemas_made_by_pydantic(proxy, oci):
    tools = {"sail": Leg.model_json_schema(), "find": TypeAdapter(Search).json_schema()}
    await assert_every_family_takes(proxy, oci, tools)
    for model in FAMILIES:
        assert (await call_tool(proxy, "chat", model, tools))["depth"] == Depth.SHALLOW
        assert (await answer_in(proxy, "chat", model, tools["sail"], stream=True))["depth"] == Depth.SHALLOW
