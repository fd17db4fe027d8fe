"""Calls to OCI's OpenAI-compatible endpoint, which takes in headers what the native API takes in the body."""

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.upstream.client import Upstream
from oci_proxy.upstream.transport import Call

# This failure says nothing about the model on the native API, so it does not count against the upstream's health.
RESPONSES_UNAVAILABLE = "responses_unavailable"
_HINT = (
    "Check that the upstream's `project_id` is a project of its own region that is more than three minutes old, "
    "and that its policy allows `manage generative-ai-response`."
)


def compatible_call(upstream: Upstream, base_path: str, path: str, body: Json) -> Call:
    """The upstream must have signed in, which settles its compartment."""
    headers = {"accept": "*/*"}
    if upstream.settings.auth != "genai_key":
        headers |= dict.fromkeys(("opc-compartment-id", "CompartmentId"), upstream.compartment_id)
    if path == "/responses":
        if not upstream.settings.project_id:
            problem = "This model answers only on OCI's Responses endpoint, which needs `project_id` on the upstream."
            raise UpstreamError(404, problem, Fault.MISSING, code=RESPONSES_UNAVAILABLE)
        headers["OpenAI-Project"] = upstream.settings.project_id
    return Call("POST", path, orjson.dumps(body), headers, base_path=base_path)


def explain_refusal(error: UpstreamError) -> None:
    """Marks a refusal that comes from one upstream's project or policy, so that the request tries another."""
    if error.oci_status == 404 or "Invalid OpenAI project" in error.message:
        said = error.message.partition(" Check that ")[0].rstrip(".")
        error.message = f"OCI's Responses endpoint refused the proxy: {said}. {_HINT}"
        error.status, error.fault, error.code = 502, Fault.MISSING, RESPONSES_UNAVAILABLE
        error.headers["x-should-retry"] = "false"
