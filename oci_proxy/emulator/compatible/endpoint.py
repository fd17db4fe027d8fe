"""Answers a call to the compatible endpoint, once it has been authenticated."""

from collections.abc import Callable
from dataclasses import dataclass

import orjson
from aiohttp import web

from oci_proxy.emulator.answers import Responder
from oci_proxy.emulator.compatible import PATHS, Project, check_headers
from oci_proxy.emulator.compatible.request import check_route, invalid_input, read_request
from oci_proxy.emulator.compatible.responses import respond, streamed
from oci_proxy.emulator.compatible.speech import speak
from oci_proxy.emulator.errors import ApiError, Json, malformed
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.playback import JSON, Reply


def parse(request: web.Request, raw: bytes) -> Json:
    """The body, with the model also named as the native API names it."""
    if request.method != "POST" or request.path not in PATHS:
        raise ApiError("Path doesn't map to a registered service!", 404)
    if request.content_type != JSON:
        raise ApiError("Unsupported Media Type", 415)
    try:
        body: Json = orjson.loads(raw)
        is_dedicated = body["model"].startswith("ocid1.generativeaiendpoint.")
    except (orjson.JSONDecodeError, AttributeError, LookupError, TypeError):
        raise malformed("the body is not a JSON object that names a model") from None
    mode = {"servingType": "DEDICATED" if is_dedicated else "ON_DEMAND"}
    return body | {"servingMode": mode | {"endpointId" if is_dedicated else "modelId": body["model"]}}


@dataclass(slots=True)
class Endpoint:
    """The compatible endpoint, as the emulator's settings stand for one call."""

    project: Project
    switches: Switches
    first_token_delay: float
    token_interval: float
    answer_tokens: int
    count: Callable[[Model, int, int], None]
    responder: Responder | None

    def answer(self, request: web.Request, body: Json, model: Model, *, bearer: bool) -> Reply:
        check_headers(request.headers, self.project, model, bearer=bearer)
        try:
            if not request.path.endswith("/speech"):
                return self._respond(request.path, body, model)
            reply = speak(body, model, self.project, self.switches, self.first_token_delay)
        except (AttributeError, LookupError, TypeError) as error:
            raise invalid_input(f"a field is missing or has the wrong type: {error!r}") from None
        self.count(model, 0, 0)
        return reply

    def _respond(self, path: str, body: Json, model: Model) -> Reply:
        project, switches = self.project, self.switches
        check_route(path, model, project, switches)
        prompt = read_request(body, model, project, switches)
        response = respond(body, prompt, model, project, switches, self.answer_tokens, self.responder)
        usage = response["usage"]
        self.count(model, usage["input_tokens"], usage["total_tokens"] - usage["input_tokens"])
        if body.get("stream"):
            return streamed(response, switches, self.first_token_delay, self.token_interval)
        return Reply.of(response, self.first_token_delay + usage["output_tokens"] * self.token_interval)
