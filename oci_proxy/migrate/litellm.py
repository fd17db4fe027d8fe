"""The `oci/` entries of a LiteLLM proxy's config."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from oci_proxy.core.errors import ConfigError
from oci_proxy.migrate.draft import Draft, mapping, mappings, portable_path, variables_over
from oci_proxy.settings.base import as_list
from oci_proxy.settings.files import read_document, scalar

# LiteLLM reads each of these from the variable of the same name, in capitals, if an entry lacks it.
CREDENTIALS = {
    "oci_region": "region",
    "oci_compartment_id": "compartment_id",
    "oci_tenancy": "tenancy",
    "oci_user": "user",
    "oci_fingerprint": "fingerprint",
    "oci_key_file": "key_file",
    "oci_key": "key_content",
}
DEFAULT_PARAMETERS = {
    *("temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "frequency_penalty"),
    *("presence_penalty", "stop", "seed", "reasoning_effort", "dimensions", "input_type", "truncate"),
}
PRICES = {"input_cost_per_token": "input", "output_cost_per_token": "output", "cache_read_input_token_cost": "cached"}
KINDS = {"embedding": "embedding", "rerank": "rerank"}
SETTINGS = {
    "num_retries": "retries.attempts",
    "request_timeout": "limits.request_timeout",
    "timeout": "limits.request_timeout",
    "allowed_fails": "retries.eject_after",
    "cooldown_time": "retries.eject_seconds",
}
# The proxy does what these ask for unasked: it drops tuning that a model refuses, and repairs histories.
ALWAYS_ON = ("drop_params", "modify_params")
# LiteLLM reads these sections itself, so they are more than a place to define YAML anchors.
OTHER_SECTIONS = ("guardrails", "mcp_servers", "credential_list", "callback_settings", "assistant_settings")


def read(path: Path) -> Draft:
    # LiteLLM answers with and without /v1.
    draft = Draft("LiteLLM", {"host": "0.0.0.0", "port": 4000, "prefixes": ["/v1", "/"]})
    document = _with_includes(path)
    inline = mapping(document.pop("environment_variables", None), "environment_variables", path)
    variables = variables_over(path.with_name(".env"))
    variables |= {name: value for name, value in inline.items() if isinstance(value, str)}

    options: dict[str, Any] = {}
    for section in ("general_settings", "litellm_settings", "router_settings"):
        options |= mapping(document.pop(section, None), section, path)
    key = _resolve(options.pop("master_key", None), variables, draft) or variables.get("LITELLM_MASTER_KEY")
    draft.set_keys([str(key)] if key else [])

    for entry in mappings(document.pop("model_list", None), "model_list", path):
        _read_entry(entry, path, variables, draft)
    if not draft.upstreams:
        raise ConfigError(f"{path}: has no entry in model_list whose litellm_params.model starts with oci/.")
    _take_redis(options, variables, draft)
    _read_options(options, path, draft)
    anchors = _sections_with_anchors(path).difference(OTHER_SECTIONS)
    draft.left_out += [f"{name}: it has no equivalent" for name in document if name not in anchors]
    draft.warnings.append("LiteLLM takes its port from the command line. If yours was not 4000, change port.")
    return draft


def _with_includes(path: Path) -> dict[str, Any]:
    document = mapping(read_document(path), "the file", path)
    for name in as_list(document.pop("include", None) or []):
        for key, value in mapping(read_document(path.parent / str(name)), "the file", path).items():
            both_lists = isinstance(value, list) and isinstance(document.get(key), list)
            document[key] = document[key] + value if both_lists else value
    return document


def _sections_with_anchors(path: Path) -> set[str]:
    """The top-level keys that define a YAML anchor. What they hold is imported wherever it is used."""
    found, depth, key, expects_key = set(), 0, "", True
    with suppress(yaml.YAMLError):  # A config in another format has no anchors.
        for event in yaml.parse(path.read_bytes()):
            if depth == 1 and isinstance(event, yaml.NodeEvent):
                key, expects_key = getattr(event, "value", "") if expects_key else key, not expects_key
            if getattr(event, "anchor", None) and not isinstance(event, yaml.AliasEvent):
                found.add(key)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
    return found


def _take_redis(options: dict[str, Any], variables: dict[str, str], draft: Draft) -> None:
    """LiteLLM's replicas share their counts through Redis, and so do ours."""
    if not (options.get("redis_url") or options.get("redis_host")):
        return
    url, host, port, password, database = (
        _resolve(options.pop(f"redis_{name}", None), variables, draft)
        for name in ("url", "host", "port", "password", "db")
    )
    if url or host:
        login = f":{quote(str(password), safe='')}@" if password else ""
        draft.set("state", str(url or f"redis://{login}{host}:{port or 6379}/{database or 0}"))
        draft.warnings.append("The state is kept in your Redis, which needs the `valkey` extra.")


def _resolve(value: Any, variables: dict[str, str], draft: Draft) -> Any:
    if not (isinstance(value, str) and value.startswith("os.environ/")):
        return value
    name = value.removeprefix("os.environ/")
    if name in variables:
        draft.warnings.append(f"The value of {name} was copied from the environment into the config.")
    else:
        draft.left_out.append(f"{value}: the variable is not set. Set it and import again")
    return variables.get(name)


def _read_entry(entry: dict[str, Any], path: Path, variables: dict[str, str], draft: Draft) -> None:
    written = mapping(entry.get("litellm_params"), "litellm_params", path)
    target = str(_resolve(written.get("model"), variables, draft) or "")
    name = str(entry.get("model_name") or target)
    if not target.startswith("oci/") and written.get("custom_llm_provider") != "oci":
        draft.left_out.append(f"the model {name} ({target}): it is not on OCI")
        return
    handled = ("model", "custom_llm_provider")
    parameters = {key: _resolve(value, variables, draft) for key, value in written.items() if key not in handled}
    upstream = _take_upstream(parameters, path, variables, draft)
    model_id = target.removeprefix("oci/")
    if "*" in model_id:
        draft.set("allow_unlisted_models", True)
        draft.left_out.append(f"the pattern {name}: any model is served, but under OCI's own name")
        return

    dedicated = str(parameters.pop("oci_serving_mode", "")).upper() == "DEDICATED"
    endpoint_id = parameters.pop("oci_endpoint_id", None) or model_id
    details = mapping(entry.get("model_info"), "model_info", path) | parameters
    model = {
        "name": name,
        "model_id": model_id != name and model_id,
        "endpoint_id": dedicated and str(endpoint_id),
        "kind": KINDS.get(str(details.pop("mode", ""))),
        "defaults": {key: details.pop(key) for key in list(details) if key in DEFAULT_PARAMETERS},
        "upstreams": [upstream],
        "fallbacks": [],
    }
    costs = {key: cost for key in PRICES if (cost := _number(details.get(key))) is not None}
    if costs:
        draft.settings.setdefault("prices", {})[name] = {PRICES[key]: round(costs[key] * 1e6, 9) for key in costs}
    draft.left_out += [
        f"{key} of the model {name}: it has no equivalent" for key in details if key not in (*costs, *ALWAYS_ON)
    ]
    _add_to_pool(model, model_id, draft)


def _number(value: object) -> float | None:
    """In quotes or not, since a variable's value is text too."""
    number = scalar(str(value))
    return None if isinstance(number, str | bool) else number


def _take_upstream(parameters: dict[str, Any], path: Path, variables: dict[str, str], draft: Draft) -> str:
    found = {ours: parameters.pop(key, None) or variables.get(key.upper()) for key, ours in CREDENTIALS.items()}
    fields: dict[str, Any] = {key: str(value) for key, value in found.items() if value}
    fields["key_file"] = "key_content" not in fields and portable_path(fields.get("key_file"), path.parent)
    if not ({"tenancy", "user", "fingerprint"} <= fields.keys() and (fields["key_file"] or "key_content" in fields)):
        draft.warnings.append("An entry's OCI credentials are incomplete, so its upstream uses ~/.oci/config.")
        fields = {key: fields[key] for key in ("region", "compartment_id") if key in fields}
    endpoint = re.sub(r"/20231130(/.*)?$", "", str(parameters.pop("api_base", None) or ""))
    weight = _number(parameters.pop("weight", None))
    return draft.add_upstream(**{"region": "us-ashburn-1"} | fields, endpoint=endpoint, weight=weight)


def _add_to_pool(model: dict[str, Any], model_id: str, draft: Draft) -> None:
    """Entries that share a name are one model on several upstreams, unless they call different things."""
    first = draft.models.setdefault(model["name"], model)
    if first is model:
        return
    if (first["model_id"], first["endpoint_id"]) == (model["model_id"], model["endpoint_id"]):
        first["upstreams"] = list(dict.fromkeys(first["upstreams"] + model["upstreams"]))
        if first["defaults"] != model["defaults"]:
            draft.left_out.append(f"the parameters of a later entry for {model['name']}: the first entry's are used")
        return
    name = f"{model['name']}-fallback-{len(first['fallbacks']) + 1}"
    draft.models[name] = model | {"name": name, "model_id": model_id}
    first["fallbacks"].append(name)
    draft.left_out.append(f"balancing {model['name']} over different models: {name} is its fallback instead")


def _read_options(options: dict[str, Any], path: Path, draft: Draft) -> None:
    for alias, target in mapping(options.pop("model_group_alias", None), "model_group_alias", path).items():
        name = str(target.get("model") if isinstance(target, dict) else target)
        if name in draft.models and alias not in draft.models:
            draft.models[name].setdefault("aliases", []).append(str(alias))
        else:
            draft.left_out.append(f"the alias {alias}: {name} is not on OCI, or the name is taken")
    for rule in mappings(options.pop("fallbacks", None), "fallbacks", path):
        for name, others in rule.items():
            for other in map(str, as_list(others)):
                if name in draft.models and other in draft.models and other != name:
                    draft.models[name]["fallbacks"].append(other)
                else:
                    draft.left_out.append(f"the fallback from {name} to {other}: both must be models on OCI")
    for name, value in options.items():
        number = _number(value)
        if name in SETTINGS and number is not None and (number > 0 or name == "num_retries"):
            draft.set(SETTINGS[name], number)
        elif (name, value) == ("routing_strategy", "least-busy"):
            draft.set("balancing", "least_busy")
        elif name == "database_url":
            draft.left_out.append("database_url, and the keys and spend in it: make keys with `oci-proxy keys new`")
        elif name not in ALWAYS_ON:
            draft.left_out.append(f"{name}: it has no equivalent")
