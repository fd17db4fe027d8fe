"""The emulator's HTTP server, which authenticates, checks and answers each call."""

import asyncio
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable
from email.utils import formatdate
from functools import partial
from pathlib import Path
from typing import Any, Self

import orjson
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from oci_proxy.emulator import actions, billing, compatible, control, shapes
from oci_proxy.emulator.answers import Responder, compose
from oci_proxy.emulator.compatible import endpoint
from oci_proxy.emulator.errors import ApiError, Json, malformed, not_authenticated, not_authorized
from oci_proxy.emulator.failures import Failure, refuse_as
from oci_proxy.emulator.identity import Identity, make_tls, verify_signature
from oci_proxy.emulator.models import Model, Switches, default_models, find_model
from oci_proxy.emulator.playback import EVENT_STREAM, JSON, Reply, Script, encode, play
from oci_proxy.emulator.prompt import read_prompt
from oci_proxy.emulator.remote import remote_control
from oci_proxy.emulator.rules import check_chat
from oci_proxy.emulator.state import EmulatorState, Record
from oci_proxy.emulator.wire import ReplyEncoder

API_ROOT = "/20231130/"
MAX_BODY_BYTES = 128 * 2**20
PLAYED_SKEW_SECONDS = 900
KINDS = {"chat": "chat", "embedText": "embed", "rerankText": "rerank"}


class Emulator(EmulatorState):
    """A local server that behaves as OCI Generative AI does. Use it with `async with`, or call `start` and `stop`."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        tls: bool = False,
        region: str = "us-chicago-1",
        *,
        identity: Identity | None = None,
        first_token_delay: float = 0,
        token_interval: float = 0,
        answer_tokens: int = 0,
    ) -> None:
        super().__init__()
        self.host, self.port, self.region = host, port, region
        self.first_token_delay, self.token_interval = first_token_delay, token_interval
        self.answer_tokens = answer_tokens
        """Text answers are filled up to this length."""
        self.compartment_id = "ocid1.compartment.oc1..emulator"
        self.models = default_models(region)
        self.project = compatible.Project(region)
        self.switches = Switches()
        self.responder: Responder | None = None
        """Chooses the answer to a chat request that has passed every check."""
        self.slow_listing_delay: float = 60
        self.page_size = 25
        self.clock: Callable[[], float] = time.time
        """The time that signatures are checked against and that replies state."""
        self.keys: dict[str, RSAPublicKey] = {}
        self.bearer_keys = {"sk-emulator"}
        self.accept_unknown_keys = False
        self.ca_file: Path | None = None
        self._identity = identity
        self._runner: web.AppRunner | None = None
        self._tls = None
        if identity:
            self.trust(identity.key_id, identity.public_key)
        if tls:
            folder = tempfile.mkdtemp(prefix="oci-emulator-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self.ca_file = Path(folder, "ca.pem")
            self._tls = make_tls(host, self.ca_file)

    async def start(self) -> Self:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_route("*", "/_emulator/{name}", partial(remote_control, self))
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.host, self.port, ssl_context=self._tls, backlog=4096).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self) -> None:
        """Drop every connection at once, as an outage would."""
        runner, self._runner = self._runner, None
        if runner and runner.server:
            for connection in runner.server.connections:
                if connection.transport:
                    connection.transport.abort()
            await runner.cleanup()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{'https' if self._tls else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def identity(self) -> Identity:
        self._identity = self._identity or Identity.generate()
        return self._identity

    def trust(self, key_id: str, public_key: RSAPublicKey | bytes | str) -> None:
        """Accept a key, given as an object or in PEM, under a whole key id or a bare fingerprint."""
        key = load_pem_public_key(encode(public_key)) if isinstance(public_key, bytes | str) else public_key
        if not isinstance(key, RSAPublicKey):
            raise ValueError("OCI takes only RSA keys")
        self.keys[key_id] = key

    def upstream(self, identity: Identity | None = None, **overrides: Any) -> Json:
        """An entry for the proxy's `upstreams`, whose key this emulator trusts."""
        identity = identity or self.identity
        self.trust(identity.key_id, identity.public_key)
        return {
            **{name: getattr(identity, name) for name in ("tenancy", "user", "fingerprint", "key_content")},
            "region": self.region,
            "compartment_id": self.compartment_id,
            "endpoint": self.url,
            "control_endpoint": self.url,
            **({"ca_file": str(self.ca_file)} if self.ca_file else {}),
            **overrides,
        }

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        record = self._record(request, await request.read())
        try:
            return await self._serve(request, record)
        except ConnectionError:
            record.abandoned = True
            return web.Response()
        except asyncio.CancelledError:
            record.abandoned = self._runner is not None
            raise
        finally:
            record.ended.set()

    async def _serve(self, request: web.Request, record: Record) -> web.StreamResponse:
        loop = asyncio.get_running_loop()
        start, route = loop.time(), request.path.removeprefix(API_ROOT)
        failure = Failure(self.failure) if self.failure else None
        now = self.clock() + (PLAYED_SKEW_SECONDS if failure is Failure.CLOCK_SKEW else 0)
        request_id = "/".join(secrets.token_hex(16).upper() for _ in range(3))
        if (given := request.headers.get("opc-request-id", "")) and given.isascii():
            request_id = given + request_id[32:]
        try:
            listing = request.method == "GET" and route.partition("/")[0] in control.COLLECTIONS
            bearer = self._authenticate(request, record.body, now, listing)
            if self.replay and (captured := self.replay.find(request.method, request.path, record.json)):
                record.status = captured[0].status
                captured[1].headers |= {"opc-request-id": request_id, "x-emulator-replayed": "true"}
                return await play(request, captured[1], captured[0], start)
            body = {} if listing else self._parse(request, route, record.body)
            if failure:
                refuse_as(failure, listing, body)
            if listing and failure is Failure.SLOW_LISTING:
                await asyncio.sleep(self.slow_listing_delay)
            script = self._next_script(request.path)
            if script.hold or script.delay:
                await asyncio.sleep(script.delay)
                if script.hold:
                    await script.hold.wait()
                start = loop.time()
            if (reply := script.own_reply()) is None:
                if listing:
                    place = (self.region, self.compartment_id)
                    reply = control.listing(request, route, self.models, *place, self.page_size)
                elif request.path.startswith(compatible.BASES):
                    reply = self._answer_compatible(request, body, bearer)
                else:
                    reply = self._act(route.removeprefix("actions/"), body, bearer, request_id)
        except ApiError as error:
            script, reply, record.reason = Script(error.status), Reply.of(error.body), str(error)
            reply.headers["x-emulator-reason"] = record.reason[:300].encode("unicode_escape").decode()
        record.status = script.status
        reply.headers |= {"opc-request-id": request_id, "Date": formatdate(now, usegmt=True)}
        return await play(request, reply, script, start)

    def _authenticate(self, request: web.Request, body: bytes, now: float, listing: bool) -> bool:
        """Returns whether the caller used a bearer key."""
        if self.failure == Failure.UNKNOWN_KEY:
            raise not_authenticated("the key is unknown")
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Bearer":
            verify_signature(request, body, self.keys, now, self.accept_unknown_keys)
        elif listing:
            raise not_authenticated("the control plane takes no bearer key")
        elif key not in self.bearer_keys and not (self.accept_unknown_keys and key.startswith("sk-")):
            raise not_authenticated("the bearer key is unknown")
        return scheme == "Bearer"

    def _parse(self, request: web.Request, route: str, raw: bytes) -> Json:
        if request.path.startswith(compatible.BASES):
            return endpoint.parse(request, raw)
        action = route.removeprefix("actions/")
        if action in ("generateText", "summarizeText"):
            raise ApiError("The requested API is not available", 404)
        if request.method != "POST" or action == route or action not in shapes.ACTIONS:
            raise not_authorized("no such route")
        if request.content_type != JSON:
            raise ApiError("Unsupported Media Type", 415)
        try:
            body: Json = orjson.loads(raw)
            orjson.dumps(body)  # Parts of a request are echoed, and orjson reads deeper nesting than it can write.
        except (orjson.JSONDecodeError, orjson.JSONEncodeError) as error:
            raise malformed(f"the body is not usable JSON: {error}") from None
        shapes.check(body, shapes.ACTIONS[action], self.switches.ignore_unknown_keys)
        control.check_compartment(body["compartmentId"])
        if (routing := request.headers.get("opc-genai-preferred-routing-regions")) is not None:
            regions = [region.strip() for region in routing.split(",")]
            if not all(regions) or len(set(regions)) < len(regions):
                raise ApiError("Invalid opc-genai-preferred-routing-regions")
            if self.region not in regions:
                raise ApiError("No eligible routing region", 503)
        return body

    def _act(self, action: str, body: Json, bearer: bool, request_id: str) -> Reply:
        if action == "applyGuardrails":
            return Reply.of(actions.apply_guardrails(body), self.first_token_delay)
        model = find_model(self.models, body["servingMode"], self.region, self.switches)
        if model.kind != KINDS[action]:
            raise ApiError(f"{action[0].upper()}{action[1:]} request type does not match serving model.")
        if action == "chat":
            reply = self._chat(body["chatRequest"], model, bearer)
        else:
            result = actions.embed(body, model, self.switches) if model.kind == "embed" else actions.rerank(body, model)
            self._count(model, result.get("usage", {}).get("promptTokens", 0), 0, billing.input_characters(body))
            reply = Reply.of({"id": request_id, **result}, self.first_token_delay)
        if model.deprecated:
            reply.headers["model-deprecation-info"] = f"{model.name} is deprecated since {model.deprecated[:10]}"
        return reply

    def _answer_compatible(self, request: web.Request, body: Json, bearer: bool) -> Reply:
        model = find_model(self.models, body["servingMode"], self.region, self.switches)
        pace = (self.first_token_delay, self.token_interval, self.answer_tokens)
        service = endpoint.Endpoint(self.project, self.switches, *pace, self._count, self.responder)
        return service.answer(request, body, model, bearer=bearer)

    def _chat(self, request: Json, model: Model, bearer: bool) -> Reply:
        switches = self.switches
        prompt = read_prompt(request, switches.ignore_unknown_keys)
        if bearer and prompt.tools and switches.bearer_refuses_tools:
            raise malformed("tools are refused under a bearer key")
        check_chat(prompt, model, switches)
        answer = compose(prompt, model, switches, self.answer_tokens, self.responder)
        encoder = ReplyEncoder(prompt, model, answer, switches, self.clock())
        said = encoder.choices * billing.answer_characters(encoder.answer, encoder.shown_reasoning)
        self._count(
            model, encoder.answer.prompt_tokens, encoder.output_tokens, billing.prompt_characters(request) + said
        )

        def due(tokens: int) -> float:
            return self.first_token_delay + max(tokens - 1, 0) * self.token_interval

        if not request.get("isStream"):
            return Reply.of(encoder.whole(), due(encoder.answer.visible_tokens + len(encoder.shown_reasoning)))
        writes, sent, ending = [], 0, b"\n" if switches.single_newline else b"\n\n"
        for index, (tokens, event) in enumerate(encoder.events()):
            sent += tokens
            if isinstance(event, dict):
                event["pad"] = "a" * (1 + index * 7 % 12)
            writes.append((due(sent), b"data: " + encode(event) + ending))
        return Reply(writes, EVENT_STREAM, True, stays_open=switches.cohere_stays_open and model.vendor == "cohere")
