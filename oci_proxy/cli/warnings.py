"""The warnings of `oci-proxy check`: settings that are valid but probably wrong."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase

from oci_proxy.catalog.catalog import Catalog
from oci_proxy.catalog.profiles import Families
from oci_proxy.core.errors import ConfigError, ProxyError
from oci_proxy.gateway.operations.guardrails import guardrails_model
from oci_proxy.settings import ApiKey, ModelDefinition, Settings, Team
from oci_proxy.state.directory import Directory, StoredKey, StoredTeam
from oci_proxy.state.location import is_bare_address, state_file
from oci_proxy.state.prices import PriceTable
from oci_proxy.upstream.account import read_account

Holder = ApiKey | Team


def find_warnings(settings: Settings, catalog: Catalog, stored: Directory | None = None) -> Iterator[str]:
    """After `--live`, `catalog` holds the discovered models too, and `stored` the store's keys and teams."""
    if is_bare_address(settings.state):
        yield f"state: {settings.state} is taken for a file. Write a server's address as redis://HOST:PORT."
    if (path := state_file(settings.state)) and os.path.isdir(path):
        yield f"state: {path} is a folder, so nothing can be stored. Name a file, such as {path / 'state.db'}."
    yield from _regions(settings)
    yield from _in_no_region(settings, catalog)
    yield from _lifecycles(catalog)
    yield from _hosted_tools(settings, catalog)
    prices = PriceTable(settings.prices, settings.models)
    managed = [one for one in stored.entries.values() if isinstance(one, StoredKey | StoredTeam)] if stored else []
    holders: list[Holder] = [*settings.api_keys, *settings.teams, *sorted(managed, key=lambda one: one.name)]
    yield from _keys(settings, holders, catalog, prices)
    if stored:
        yield from _beside_the_store(settings, holders)
    if not settings.allow_unlisted_models:
        yield from _model_names(settings, holders, catalog, prices)


def _regions(settings: Settings) -> Iterator[str]:
    from oci import regions  # slow to import, and `--help` loads this module

    for upstream in settings.upstreams:
        try:
            region = read_account(upstream).region
        except ConfigError:
            continue  # the check fails on it
        if region and not regions.is_region(regions.get_region_from_short_name(region)):
            hint = _hint(region, regions.REGIONS) or " Unless it is very new, correct `region`."
            yield f"The upstream `{upstream.name}` is in `{region}`, a region that OCI's SDK does not know.{hint}"


def _in_no_region(settings: Settings, catalog: Catalog) -> Iterator[str]:
    if not catalog.is_fully_listed:
        return
    listed = {one.endpoint_id or one.model_id or one.name for listing in catalog.listings.values() for one in listing}
    for model in settings.models:
        wanted = model.endpoint_id or model.model_id or model.name
        # OCI's list gives on-demand models by name, so nothing can be said of an OCID.
        if model.enabled and not model.split and wanted not in listed and (model.endpoint_id or "ocid1." not in wanted):
            hint = _hint(wanted, listed)
            yield f"The model `{model.name}` is `{wanted}`, which OCI lists in no upstream's region.{hint}"


def _lifecycles(catalog: Catalog) -> Iterator[str]:
    for model in catalog.models():
        if model.source == "configured" and model.dates:  # The report on each upstream names the discovered ones.
            yield model.dates_in_words


def _hosted_tools(settings: Settings, catalog: Catalog) -> Iterator[str]:
    name = settings.hosted_tools.search_model
    wanted = name or any(key.vector_stores for key in settings.api_keys)
    if wanted and not any(upstream.project_id for upstream in settings.upstreams):
        yield "`search_model` and `vector_stores` have no effect, since no upstream has a `project_id`."
    if not name:
        return
    try:
        profile = catalog.find(name).profile
    except ProxyError:
        profile = Families().profile(ModelDefinition(name=name))  # Discovery may yet find it.
    if "web_search" not in profile.hosted_tools:
        yield f"hosted_tools.search_model: OCI runs no web search for `{name}`. Name a Grok model."


def _keys(settings: Settings, holders: list[Holder], catalog: Catalog, prices: PriceTable) -> Iterator[str]:
    for key in settings.api_keys:
        if key.has_expired:
            yield f"The key `{key.name}` expired on {key.expires:%Y-%m-%d}, and is refused."
    for holder in holders:
        if holder.budget and holder.budget.cost:
            reached = (one for model in catalog.models(holder.models) for one in catalog.reached_from(model))
            if free := dict.fromkeys(model.name for model in reached if not prices.price(model.name)):
                yield (
                    f"The {holder.noun} `{holder.name}` has a budget in money, but these models have no price and "
                    f"cost it nothing: {', '.join(free)}. Add them to `prices`, or limit the {holder.noun}'s `models`."
                )


def _beside_the_store(settings: Settings, holders: list[Holder]) -> Iterator[str]:
    """The config is validated alone, so an edit to it can leave behind what the store holds."""
    teams = {team.owner: team.name for team in holders if isinstance(team, Team)}
    upstreams = {upstream.name for upstream in settings.upstreams}
    for (noun, name), count in Counter((holder.noun, holder.name) for holder in holders).items():
        if count > 1:
            yield f"The config and the store each have a {noun} `{name}`, and reports add them together. Remove one."
    for holder in holders:
        if isinstance(holder, StoredKey) and holder.team and holder.team_id not in teams:
            yield f"The key `{holder.name}` is refused, since its team `{holder.team}` is gone. Give it another."
        if gone := [name for name in holder.upstreams or () if name not in upstreams]:
            yield f"The {holder.noun} `{holder.name}` is pinned to `{gone[0]}`, which is not an upstream."
    for name in dict.fromkeys([*settings.sso.teams.values(), settings.sso.default_team or ""]):
        if name and name not in teams.values():
            yield f"sso: there is no team `{name}`, so its people are refused.{_hint(name, teams.values())}"


def _model_names(settings: Settings, holders: list[Holder], catalog: Catalog, prices: PriceTable) -> Iterator[str]:
    is_sure = catalog.is_fully_listed or not settings.discovery
    unknown = "matches no model" if is_sure else "matches no model that is known without OCI's list"
    if not (is_sure or catalog.listings):
        catalog = Catalog(settings)
        catalog.update(settings.upstreams[0].name, [ModelDefinition(name=name) for name in Families().built_in])
    names = [model.name for model in catalog.models()]
    owners = {alias: model.name for model in catalog.models() for alias in model.definition.aliases}
    for holder in holders:
        for pattern in holder.models or ():
            if not (catalog.models([pattern]) or guardrails_model().visible_to([pattern])):
                hint = _hint(pattern, [*names, *owners])
                yield f"The {holder.noun} `{holder.name}` may use `{pattern}`, which {unknown}.{hint}"
    billed = [name for model in names for name in prices.names(model)]
    for pattern in settings.prices:
        if any(fnmatchcase(name, pattern) for name in billed):
            continue
        if pattern in owners:
            yield f"The price of `{pattern}` is never used, since that is an alias. Give it to `{owners[pattern]}`."
        else:
            yield f"There is a price for `{pattern}`, which {unknown}.{_hint(pattern, billed)}"
    for model in catalog.models():
        for name in model.definition.split or ():
            try:
                catalog.find(name)
            except ProxyError:
                hint = _hint(name, [*names, *owners])
                yield f"The model `{model.name}` is split with `{name}`, which {unknown}, and so gets no traffic.{hint}"
        for name in model.definition.fallbacks:
            start = f"The model `{model.name}` falls back to `{name}`, which"
            try:
                if catalog.find(name).profile.kind != model.profile.kind:
                    yield f"{start} is another kind of model, and so is never tried."
            except ProxyError:
                yield f"{start} {unknown}.{_hint(name, [*names, *owners])}"


def _hint(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean `{close}`?" for close in get_close_matches(name, list(known), n=1))
