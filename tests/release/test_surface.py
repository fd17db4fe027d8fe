"""The first promise: every command, flag, Python name, argument and route of the release keeps working."""

import inspect
import pkgutil
import re
from importlib.metadata import entry_points

import aiohttp
from aiohttp import web
from click.testing import CliRunner

from oci_proxy.emulator import Emulator
from oci_proxy.server.app import create_app, create_runner
from oci_proxy.settings import Settings
from tests.release.public import HERE, LLAMA, PYTHON_NAMES, SURFACE, Client

KEY = "sk-release-admin"
MESSAGES = {"model": LLAMA, "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}
# By the end of the route's path: a request, and a field that its reply must have.
POSTS = {
    "/chat/completions": (MESSAGES, "choices"),
    "/completions": ({"model": LLAMA, "prompt": "Hello"}, "choices"),
    "/embeddings": ({"model": "cohere.embed-v4.0", "input": "Hello"}, "data"),
    "/messages": (MESSAGES, "content"),
    "/count_tokens": (MESSAGES, "input_tokens"),
    "/moderations": ({"input": "Hello"}, "results"),
    "/rerank": ({"model": "cohere.rerank-v4.0-fast", "query": "a", "documents": ["a", "b"]}, "results"),
    "/responses": ({"model": LLAMA, "input": "Hello"}, "output"),
    "/input_tokens": ({"model": LLAMA, "input": "Hello"}, "input_tokens"),
}


def test_every_part_of_the_surface_has_a_test():
    assert set(SURFACE) == {"commands", "settings", "python", "routes"}


def test_commands_and_flags():
    main = entry_points(group="console_scripts")["oci-proxy"].load()
    for entry in SURFACE["commands"]:
        words = entry.split()[1:]
        flag = words.pop() if words and words[-1].startswith("-") else None
        command = main
        for word in words:
            command = command.get_command(None, word)
            assert command, entry
        if flag:
            assert any(flag in (*option.opts, *option.secondary_opts) for option in command.params), entry
        else:
            assert CliRunner().invoke(main, [*words, "--help"]).exit_code == 0, entry


def test_python_names_and_arguments():
    for name, arguments in PYTHON_NAMES.items():
        found = pkgutil.resolve_name(name)
        assert callable(found), name
        if arguments:
            parameters = inspect.signature(found).parameters
            assert arguments <= set(parameters), name
            # A program written against the release cannot pass an argument that came later.
            for added in (parameters[other] for other in set(parameters) - arguments):
                assert added.default is not added.empty or added.kind in (added.VAR_POSITIONAL, added.VAR_KEYWORD), name


def test_the_manual_lists_the_public_python_names():
    section = (HERE.parents[1] / "docs/upgrading.md").read_text().partition("### Public Python names")[2]
    rows = re.findall(r"^\| `(oci_proxy[\w.]*)` \|(.*)", section.partition("\n#")[0], re.MULTILINE)
    listed = {f"{module}.{name}" for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    assert listed == set(PYTHON_NAMES)


async def test_routes(stack, identity, tmp_path):
    oci = await stack.enter_async_context(Emulator(identity=identity))
    settings = Settings(
        upstreams=[oci.upstream()],
        state=str(tmp_path / "state.db"),
        discovery=False,
        models=[{"name": name} for name in (LLAMA, "cohere.embed-v4.0", "cohere.rerank-v4.0-fast", "xai.grok-4.3")],
        api_keys=[{"name": "admin", "key": KEY, "admin": True}],
    )
    runner = create_runner(create_app(settings=settings, peers_folder=None))
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    http = await stack.enter_async_context(aiohttp.ClientSession())
    proxy = Client(http, f"http://127.0.0.1:{runner.addresses[0][1]}")
    stored = await proxy.ok("POST", "/v1/responses", KEY, POSTS["/responses"][0])

    # In reverse order, what the DELETE routes remove has already been read.
    for route in sorted(SURFACE["routes"], reverse=True):
        method, pattern = route.split()
        identifier = "xai.grok-4.3" if "/models/" in pattern else stored["id"]
        path = re.sub(r"\{.*\}", identifier, pattern)
        body, field = next(POSTS[end] for end in POSTS if path.endswith(end)) if method == "POST" else (None, None)
        status, _, answer = await proxy.call(method, path, KEY, body)
        assert status == 200 and answer, (route, answer)
        if field:
            assert answer[field], route
        if pattern.endswith("}"):
            assert answer["id"] == identifier, route
