"""Decides where a request with hosted tools goes, and what it gets if they cannot run."""

import re
from dataclasses import replace

from oci_proxy.apis.fields import unsupported
from oci_proxy.apis.hosted import checked_fields
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Conversation
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Event, Finish, Text, Usage
from oci_proxy.core.hosted import CHAT_SEARCH, NO_SEARCH, HostedCall, HostedTool
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.residency import residency_of
from oci_proxy.gateway.snapshot import ConfigSnapshot

MAX_QUERY_LENGTH = 500
MAX_HELD_CALLS = 20


class Hosting:
    """Routes one conversation that has hosted tools."""

    def __init__(
        self, config: ConfigSnapshot, caller: Caller, record: RequestRecord, conversation: Conversation
    ) -> None:
        self.is_unavailable = False  # The request asks only for a search, and no model can do it.
        self._config, self._caller, self._record = config, caller, record
        self._conversation = conversation
        self._tools = conversation.hosted

    def route(self, models: list[ServedModel]) -> list[ServedModel]:
        """The models to try. One that runs a tool is returned as OCI's Responses endpoint serves it."""
        rules, tools = self._config.settings.hosted_tools, self._tools
        only_searches = not self._conversation.tools and all(tool.kind == "web_search" for tool in tools)
        if only_searches and rules.search_model:
            models = self._search_models(rules.search_model) or models
        upstreams = self._upstreams()
        models = [self._as_host(model, upstreams) for model in models]
        # Chat has no way to say that a search was unavailable, so there the model is told.
        reports_failure = only_searches and tools[0].notice != CHAT_SEARCH
        if reports_failure and not _runs(models[0], tools[0]):
            self.is_unavailable = True
            self._record.adjusted |= {tool.notice: "unavailable" for tool in tools}
            return models[:1]
        needs_all = reports_failure or rules.unavailable == "refuse"
        needed = [tool for tool in tools if needs_all or tool.forced or tool.approvals]
        if lacking := next((tool for tool in needed if not _runs(models[0], tool)), None):
            raise self._refusal(lacking, models[0])
        models = [model for model in models if all(_runs(model, tool) for tool in needed)]
        for tool in tools:
            self._record.adjusted.pop(tool.notice, None)  # Fitting gives it again for a model that lacks the tool.
            if any(_runs(model, tool) for model in models):
                tool.fields = checked_fields(tool, self._record.adjusted)
                tool.is_cleared = True
        if any(tool.kind == "file_search" and _runs(model, tool) for tool in tools for model in models):
            return self._beside_stores(models)
        return models

    def worst_case(self) -> list[Charge]:
        """The calls to hold against a budget. The model decides how many it makes, so this is an estimate."""
        running = [tool for tool in self._tools if tool.is_cleared]
        calls = tuple(tool.kind for tool in running for _ in range(min(tool.max_calls or 1, MAX_HELD_CALLS)))
        return [Charge(Usage(hosted_calls=calls))] if calls else []

    async def unavailable(self, *_: object) -> list[Event]:
        """The whole reply to a search that cannot run. No model is asked, so nothing can be made up."""
        asked = next((turn.text for turn in reversed(self._conversation.turns) if turn.role == "user"), "")
        search = HostedCall("web_search", {"action": {"type": "search", "query": asked[:MAX_QUERY_LENGTH]}}, True)
        return [search, Text(NO_SEARCH), Finish("stop"), Usage()]

    def _search_models(self, name: str) -> list[ServedModel]:
        """Empty if the key may not use the search model, or if that cannot search for it."""
        try:
            models = self._config.route(self._caller, name, "chat")
        except ProxyError:
            return []
        if not _runs(self._as_host(models[0], self._upstreams()), self._tools[0]):
            return []
        if models[0].name != self._record.model_name:
            self._record.model = models[0]
            self._record.adjusted["model"] = models[0].name
        return models

    def _upstreams(self) -> frozenset[str]:
        """Those that have a project, and that the key may use."""
        names = frozenset(upstream.name for upstream in self._config.settings.upstreams if upstream.project_id)
        residency = residency_of(self._caller)
        return names & residency.upstreams if residency and residency.upstreams is not None else names

    def _as_host(self, model: ServedModel, upstreams: frozenset[str]) -> ServedModel:
        upstreams &= model.upstreams or upstreams
        runs_one = any(tool.kind in model.profile.hosted_tools for tool in self._tools)
        # OCI refuses tools through a routing profile.
        if not (upstreams and runs_one) or model.definition.prompt_format or "routingprofile." in model.model_id:
            return model
        profile = model.profile.model_copy(update={"api_format": "responses", "forced_call_format": None})
        return replace(model, profile=profile, upstreams=upstreams)

    def _beside_stores(self, models: list[ServedModel]) -> list[ServedModel]:
        """Checks that the key may name each vector store, and keeps the request in the stores' region."""
        allowed = self._caller.key.vector_stores if self._caller.key else []
        searches = [tool for tool in self._tools if tool.kind == "file_search"]
        regions = set()
        for tool in searches:
            for store in tool.fields["vector_store_ids"]:
                if store not in allowed:
                    problem = f"This key may not search {store[:80]!a}. The operator lists those that it may"
                    param = f"{tool.path}.vector_store_ids"
                    raise ProxyError(403, f"{problem} (vector_stores).", code="vector_store_not_allowed", param=param)
                regions.add(_region_of(store))
        regions.discard("")
        # An upstream that has not signed in yet may not know its region.
        near = {
            one.name for one in self._config.pool.members if regions <= {one.upstream.region} or not one.upstream.region
        }
        kept = [replace(model, upstreams=model.upstreams & near) for model in models if _runs(model, searches[0])]
        if kept := [model for model in kept if model.upstreams]:
            return kept
        problem = f"no one upstream with a `project_id` serves {models[0].name} in {' and '.join(sorted(regions))}"
        raise unsupported(f"{searches[0].path}.vector_store_ids", problem)

    def _refusal(self, tool: HostedTool, model: ServedModel) -> ProxyError:
        if tool.kind in model.profile.hosted_tools:
            reason = f"{tool.kind} needs `project_id` on an upstream that serves {model.name} to this key"
        else:
            reason = f"OCI does not run {tool.kind[:80]!a} for {model.name}. Remove the tool, or use another model"
        return unsupported("tool_choice" if tool.forced else tool.path, reason)


def _runs(model: ServedModel, tool: HostedTool) -> bool:
    return model.profile.api_format == "responses" and tool.kind in model.profile.hosted_tools


def _region_of(store: str) -> str:
    """A store's id holds its region's key, as in vs_ord_... It is empty if the id shows none."""
    from oci.regions_definitions import REGIONS_SHORT_NAMES  # The SDK is slow to import, and sign-in has done it.

    named = re.match(r"vs_([a-z]{3})_", store)
    return str(REGIONS_SHORT_NAMES.get(named[1], "")) if named else ""
