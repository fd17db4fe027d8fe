"""`oci-proxy check --live`: tries each upstream step by step, and gives the fix for what fails.

OCI answers many different mistakes with the same 401 or 404. So the model list and the request are both tried
before either is judged, since only the two together tell a wrong compartment from a missing policy.
"""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Literal, TypeVar

import click
import orjson

from oci_proxy.catalog.catalog import Catalog
from oci_proxy.catalog.discovery import list_models
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.conversation import Conversation, Json, Turn
from oci_proxy.core.errors import ConfigError, Fault, ProxyError, UpstreamError
from oci_proxy.core.tasks import EmbeddingRequest, RerankRequest
from oci_proxy.fitting.fit import fit
from oci_proxy.formats import embed, rerank
from oci_proxy.settings import Settings, UpstreamSettings
from oci_proxy.upstream.account import check_credentials, check_fingerprint
from oci_proxy.upstream.client import Upstream
from oci_proxy.upstream.replies import read_whole, require_success
from oci_proxy.upstream.transport import Call

T = TypeVar("T")
STEPS = ("config file", "key", "reachability", "clock", "sign-in", "compartment", "model list", "request")
MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failed": ("✗", "red"), "skipped": ("-", None)}
MAX_SKEW_SECONDS = 300  # OCI's limit for a signed request
WAIT_SECONDS = 20
REQUEST_WAIT_SECONDS = 90
MODELS_TRIED = 3  # OCI lists models that it does not serve on demand

PRINCIPAL_FIX = "Check that the principal belongs to this tenancy, and that the tenancy subscribes to the region."
SIGN_IN_FIXES = {
    "api_key": "In the OCI console, under My profile, API keys, add this key's public half. Check `user`, `tenancy` "
    "and `fingerprint` against the configuration shown there, and that the tenancy subscribes to the region.",
    "session_token": "Run `oci session authenticate` again, for this profile and region.",
    "genai_key": "Check that the key is active and was made in this region. OCI answers the same if it lacks a policy:",
}
# Whom a policy statement allows, and on what condition.
SUBJECTS = {
    "instance_principal": ("dynamic-group <the instance's dynamic group>", ""),
    "resource_principal": ("dynamic-group <the resource's dynamic group>", ""),
    "workload_identity": (
        "any-user",
        " where all {request.principal.type='workload', request.principal.cluster_id='<cluster OCID>',"
        " request.principal.namespace='<namespace>', request.principal.service_account='<service account>'}",
    ),
    "genai_key": ("any-user", " where all {request.principal.type='generativeaiapikey'}"),
}


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one step, with its detail or fix."""

    verdict: Literal["ok", "warning", "failed", "skipped"]
    detail: str


def diagnose(settings: Settings, catalog: Catalog, model_name: str | None) -> None:
    """Prints a report for each upstream, and raises ConfigError if any has a fault."""
    faulty = []
    for upstream in settings.upstreams:
        click.secho(f"\nUpstream {upstream.name} ({upstream.auth})", bold=True)
        findings = asyncio.run(Diagnosis(upstream, settings, catalog, model_name).run())
        for step in STEPS:
            finding = findings.get(step, Finding("skipped", "unknown until the fault is fixed"))
            mark, colour = MARKS[finding.verdict]
            # The detail may quote OCI, so control characters are dropped.
            lines = ["".join(filter(str.isprintable, line)) for line in finding.detail.split("\n")]
            click.echo(f"  {click.style(mark, fg=colour)} {step:<13} " + f"\n{'':18}".join(lines))
        if any(finding.verdict == "failed" for finding in findings.values()):
            faulty.append(upstream.name)
    if faulty:
        raise ConfigError(
            f"Found a fault in {len(faulty)} of {len(settings.upstreams)} upstreams: {', '.join(faulty)}."
        )


class Diagnosis:
    """Runs the steps for one upstream."""

    def __init__(
        self, upstream: UpstreamSettings, settings: Settings, catalog: Catalog, model_name: str | None
    ) -> None:
        self._upstream = Upstream(upstream, settings.transport, settings.limits, max_connections=2)
        self._settings, self._catalog, self._model_name = settings, catalog, model_name
        self._found: dict[str, Finding] = {}

    async def run(self) -> dict[str, Finding]:
        try:
            if self._check_files() and await self._reach():
                listing = await self._list()
                request = await self._request()
                self._explain_refusals(listing, request)
        finally:
            await self._upstream.aclose()
        return self._found

    def _check_files(self) -> bool:
        settings = self._upstream.settings
        try:
            check_credentials(settings)
        except ConfigError as error:
            self._found["config file"] = Finding("failed", str(error))
            return False
        self._found["config file"] = Finding("ok", "the credentials are complete")
        try:
            check_fingerprint(settings)
        except ConfigError as error:
            self._found["key"] = Finding("warning", str(error))  # OCI's reply will settle it
        else:
            is_checked = settings.auth == "api_key"
            self._found["key"] = (
                Finding("ok", "it matches its fingerprint")
                if is_checked
                else Finding("skipped", "it has no fingerprint")
            )
        return True

    async def _reach(self) -> bool:
        """Any reply to a free call proves that OCI is reachable, and its Date header gives OCI's time."""
        try:
            await self._upstream.sign_in()
            reply = await _within(WAIT_SECONDS, self._upstream.send(Call("GET", "/guardrailVersions")))
        except UpstreamError as error:
            if error.fault is Fault.CREDENTIALS:
                self._found["sign-in"] = Finding("failed", _reason(error))
            else:
                self._found["reachability"] = Finding("failed", _network_fix(error))
            return False
        reply.close()
        self._found["reachability"] = Finding("ok", self._upstream.settings.endpoint or self._upstream.region)
        try:
            skew = time.time() - parsedate_to_datetime(reply.headers.get("date", "")).timestamp()
        except ValueError:
            self._found["clock"] = Finding("skipped", "OCI's reply carried no time")
            return True
        if abs(skew) <= MAX_SKEW_SECONDS:
            self._found["clock"] = Finding("ok", f"within {abs(skew) + 1:.0f} s of OCI's")
            return True
        signs = self._upstream.settings.auth != "genai_key"
        self._found["clock"] = Finding(
            "failed" if signs else "warning",
            f"It is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} OCI's, and a signed request may be off "
            f"by {MAX_SKEW_SECONDS} s.\nSet the time, for example with `sudo timedatectl set-ntp true`.",
        )
        return not signs

    async def _list(self) -> UpstreamError | None:
        if not (self._settings.discovery and self._upstream.can_list_models):
            reason = "this upstream cannot list models" if self._settings.discovery else "discovery is off"
            self._found["model list"] = Finding("skipped", reason)
            return None
        try:
            listing = await _within(WAIT_SECONDS, list_models(self._upstream, time.time()))
        except UpstreamError as error:
            fix = self._fix(error, "inspect") + "\nOr name your models under `models`, and set `discovery: false`."
            self._found["model list"] = Finding("failed", fix)
            return error
        listed = listing.models
        self._catalog.update(self._upstream.name, listed, has_endpoints=listing.has_endpoints)
        names = {one.name for one in listed}
        dates = [model.dates_in_words for model in self._catalog.models() if model.dates and model.name in names]
        self._found["model list"] = (
            Finding("ok", "\n".join([f"{len(listed)} models", *dates]))
            if listed
            else Finding("warning", "It is empty. Try another `region`.")
        )
        return None

    async def _request(self) -> UpstreamError | None:
        failure, disabled = None, ""
        for model in self._candidates():
            try:
                started = time.monotonic()
                await _within(REQUEST_WAIT_SECONDS, self._call(model))
            except UpstreamError as error:
                failure = error
                self._found["request"] = Finding("failed", f"{disabled}{model.name}: {self._fix(error, 'use')}")
                if error.fault is Fault.DISABLED:
                    disabled += f"{model.name}: {_reason(error)}\n"
                elif error.fault is not Fault.MISSING or _is_denied(error):
                    break
            else:
                answered = f"{model.name} answered in {time.monotonic() - started:.1f} s"
                self._found["request"] = Finding("warning" if disabled else "ok", disabled + answered)
                return None
        return failure

    def _candidates(self) -> list[ServedModel]:
        try:
            models = [self._catalog.find(self._model_name)] if self._model_name else self._catalog.models()
        except ProxyError as error:
            self._found["request"] = Finding("failed", error.message)
            return []
        self._found["request"] = Finding("skipped", "it serves no such model; name one with --model")
        models = [one for model in models for one in [share for share, _ in self._catalog.shares(model)] or [model]]
        served = [model for model in models if not model.upstreams or self._upstream.name in model.upstreams]
        native = [
            model for model in served if model.profile.kind != "speech" and model.profile.api_format != "responses"
        ]
        if served and not native:
            self._found["request"] = Finding("skipped", "this check calls only models of OCI's native API")
        return native[:MODELS_TRIED]

    async def _call(self, model: ServedModel) -> None:
        path, body = _tiny_request(model, self._settings)
        body |= {"compartmentId": self._upstream.compartment_id, "servingMode": model.serving_mode}
        reply = await require_success(await self._upstream.send(Call("POST", path, orjson.dumps(body))))
        answer = {embed.PATH: "embeddings", rerank.PATH: "documentRanks"}.get(path, "chatResponse")
        await read_whole(reply, lambda document: document[answer], self._settings.limits.reply_bytes)

    def _explain_refusals(self, *errors: UpstreamError | None) -> None:
        """When every call is refused alike, the fault lies in an earlier step, and is reported there alone."""
        calls = ("model list", "request")
        compartment, auth = self._upstream.compartment_id, self._upstream.settings.auth
        refusals = [error for error in errors if error and error.oci_status]
        if any(self._found[step].verdict in ("ok", "warning") for step in calls):
            self._found |= {"sign-in": Finding("ok", "OCI accepts it"), "compartment": Finding("ok", compartment)}
        elif refusals and all(error.oci_status == 401 for error in refusals):
            fix = SIGN_IN_FIXES.get(auth, PRINCIPAL_FIX) + (f"\n  {self._policy('use')}" if auth == "genai_key" else "")
            self._found["sign-in"] = Finding("failed", f"OCI refused the credentials (401).\n{fix}")
            del self._found["model list"], self._found["request"]
        elif any(error.fault is not Fault.SERVER for error in refusals):
            self._found["sign-in"] = Finding("ok", "OCI accepts it")
            if all(map(_is_denied, refusals)):
                self._found["compartment"] = Finding(
                    "failed",
                    f"OCI does not know {compartment}, or no policy lets you use it.\n"
                    f"Check `compartment_id`. If it is right, add this policy:\n  {self._policy('use')}",
                )
                del self._found["model list"], self._found["request"]

    def _fix(self, error: UpstreamError, verb: str) -> str:
        if _is_denied(error):
            return f"OCI denied it ({error.oci_status}). Add this policy:\n  {self._policy(verb)}"
        if error.fault is Fault.NETWORK:
            return _network_fix(error)
        fix = {
            Fault.CREDENTIALS: SIGN_IN_FIXES.get(self._upstream.settings.auth, PRINCIPAL_FIX),
            Fault.DISABLED: "Ask for a higher limit in the OCI console, under Limits, Quotas and Usage, or use another "
            "model.",
            Fault.THROTTLED: "Try again in a minute. If it lasts, ask for a higher limit, or add another region.",
            Fault.MISSING: f"It is not served in {self._upstream.region or 'this region'}. Change `region`, or try "
            "another with --model.",
            Fault.REQUEST: "Check the model's `kind`, `api_format` and `defaults`, or try another with --model.",
        }.get(error.fault, "The fault is at the other end. Try again later, and check `endpoint` if you set it.")
        trace = f"\nOCI's request id: {error.oci_request_id}" if error.oci_request_id else ""
        return f"{_reason(error)}\n{fix}{trace}"

    def _policy(self, verb: str) -> str:
        subject, condition = SUBJECTS.get(self._upstream.settings.auth, ("group <your group>", ""))
        compartment = self._upstream.compartment_id
        scope = "tenancy" if compartment.startswith("ocid1.tenancy.") else f"compartment id {compartment}"
        return f"allow {subject} to {verb} generative-ai-family in {scope}{condition}"


def _tiny_request(model: ServedModel, settings: Settings) -> tuple[str, Json]:
    if model.profile.kind == "embedding":
        return embed.PATH, embed.encode(EmbeddingRequest(["Hi"], settings.embeddings.input_type, "end", None))
    if model.profile.kind == "rerank":
        return rerank.PATH, rerank.encode(RerankRequest("Hi", ["Hi"], None, None, None))
    conversation = Conversation([Turn("user", ["Say OK."])], options={"max_tokens": 16})
    try:
        fitted = fit(conversation, model, model.profile, settings.limits.schema_bytes, new_id=str)
    except ProxyError as error:
        raise UpstreamError(error.status, error.message, Fault.REQUEST) from None
    return "/actions/chat", {"chatRequest": fitted.format.encode(fitted.conversation, stream=False)}


async def _within(seconds: float, call: Awaitable[T]) -> T:
    try:
        return await asyncio.wait_for(call, seconds)
    except TimeoutError:
        raise UpstreamError(504, f"OCI did not answer within {seconds:g} s.", Fault.NETWORK) from None


def _is_denied(error: UpstreamError) -> bool:
    """Tells a missing permission from OCI's other 404, which means a missing model."""
    return error.oci_code == "NotAuthorizedOrNotFound" or error.oci_status == 403


def _reason(error: UpstreamError) -> str:
    return error.cause or error.message


def _network_fix(error: UpstreamError) -> str:
    return (
        f"{_reason(error)}\nCheck `region` (not every region has Generative AI), any `endpoint` or `control_endpoint`, "
        "HTTPS_PROXY and the firewall."
    )
