"""jin38324's OCI_GenAI_access_gateway: `config.py`, which is parsed and never run, and `models.yaml`."""

import ast
import os
import re
from pathlib import Path
from typing import Any, Literal

from oci_proxy.core.errors import ConfigError
from oci_proxy.migrate.draft import Draft, mapping, mappings, portable_path, variables_over
from oci_proxy.settings.files import LocatedText, Place, place_of, read_document, read_text

DEFAULTS = {
    "PORT": 8088,
    "DEFAULT_API_KEYS": "ocigenerativeai",
    "API_ROUTE_PREFIX": "/v1",
    "AUTH_TYPE": "API_KEY",
    "OCI_CONFIG_FILE": "~/.oci/config",
    "OCI_CONFIG_FILE_KEY": "DEFAULT",
    "REGION": "us-chicago-1",
    "OCI_COMPARTMENT": "",
    "EMBED_TRUNCATE": "END",
    "INFERENCE_ENDPOINT_TEMPLATE": "",
    "MODEL_FILE": "",
    "GUNICORN_WORKERS": 1,
}
STANDARD_ENDPOINT = "https://inference.generativeai.{region}.oci.oraclecloud.com"
NO_EQUIVALENT = {"DEBUG": "prompts are never logged; see log_level, log_responses and history"}
MODEL_KEYS = {"name", "model_id", "endpoint", "provider", "description"}
KINDS = {"ondemand": None, "dedicated": None, "embedding": "embedding", "rerank": "rerank"}  # by section
# No other gateway's `.env` has these variables.
OWN_VARIABLES = {"DEFAULT_API_KEYS", "API_ROUTE_PREFIX", "OCI_CONFIG_FILE_KEY", "OCI_COMPARTMENT"}


def read(path: Path, role: Literal["config.py", "models.yaml", ".env"]) -> Draft:
    """`path` is one of its three files, and brings in the others if they lie beside it."""
    draft = Draft("jin38324's OCI_GenAI_access_gateway", {"host": "0.0.0.0"})
    config_file, models_file, dotenv = (
        path if name == role else path.with_name(name) for name in ("config.py", "models.yaml", ".env")
    )
    values = _read_values(config_file, role == "config.py", variables_over(dotenv), draft)
    if role != "models.yaml" and values["MODEL_FILE"]:
        models_file = path.parent / values["MODEL_FILE"]

    draft.set("port", values["PORT"])
    draft.set("prefixes", list(dict.fromkeys([values["API_ROUTE_PREFIX"] or "/", "/v1", "/api/v1"])))
    draft.set_keys([str(values["DEFAULT_API_KEYS"])] if values["DEFAULT_API_KEYS"] else [])
    draft.set("cors_origins", ["*"])
    draft.set("embeddings", {"input_type": "search_document", "truncate": str(values["EMBED_TRUNCATE"]).lower()})
    if values["GUNICORN_WORKERS"] != 1:
        draft.set("workers", values["GUNICORN_WORKERS"])

    def add_upstream(region: str, compartment: str) -> str:
        auth = str(values["AUTH_TYPE"]).lower()
        template = str(values["INFERENCE_ENDPOINT_TEMPLATE"])
        if _is_placeholder(compartment):
            draft.left_out.append(f"the compartment of {region}: it was a placeholder. Set compartment_id")
        return draft.add_upstream(
            auth=auth,
            config_file=auth == "api_key" and portable_path(values["OCI_CONFIG_FILE"], models_file.parent),
            profile=auth == "api_key" and str(values["OCI_CONFIG_FILE_KEY"]),
            region=str(region),
            compartment_id=not _is_placeholder(compartment) and str(compartment),
            endpoint=not template.startswith(STANDARD_ENDPOINT) and template.replace("{region}", str(region)),
        )

    has_compartment = not _is_placeholder(values["OCI_COMPARTMENT"])
    has_models = os.path.exists(models_file)
    if has_models and has_compartment and role != "models.yaml":
        draft.left_out.append(
            f"{models_file}: that gateway ignores it when OCI_COMPARTMENT is set. To keep it, name it"
        )
        has_models = False
    for group in mappings(read_document(models_file) if has_models else None, "the file", models_file):
        if "models" not in group:
            raise ConfigError(f"{place_of(group) or models_file}: each entry needs region, compartment_id and models.")
        for model in _read_group(group, models_file, draft):
            upstream = add_upstream(group.get("region") or values["REGION"], group.get("compartment_id") or "")
            if model["name"] in draft.models:
                draft.left_out.append(f"the earlier model {model['name']}: a later one replaces it, as it did before")
            draft.models[model["name"]] = model | {"upstreams": [upstream]}
    if not draft.upstreams or has_compartment:
        add_upstream(values["REGION"], values["OCI_COMPARTMENT"])
    return draft


def _is_placeholder(ocid: object) -> bool:
    return not ocid or bool(re.search(r"\.(x+|\.\.)$", str(ocid)))


def _read_group(group: dict[str, Any], source: Path, draft: Draft) -> list[dict[str, Any]]:
    models = []
    for section, entries in mapping(group["models"], "models", source).items():
        for entry in mappings(entries, section, source):
            if not isinstance(entry.get("name"), str):
                raise ConfigError(f"{place_of(entry) or source}: this model needs a name.")
            name, model_id = str(entry["name"]), str(entry.get("model_id") or "")
            endpoint = str(entry.get("endpoint") or model_id).removeprefix("https://")
            if section not in KINDS:
                draft.left_out.append(f"the model {name}: `{section}` models are not part of OCI Generative AI")
                continue
            if section == "dedicated" and _is_placeholder(endpoint):
                draft.left_out.append(f"the model {name}: its endpoint was a placeholder")
                continue
            draft.left_out += [f"models' `{key}`: the family decides" for key in entry if key not in MODEL_KEYS]
            if section == "dedicated" and model_id.endswith(endpoint):
                model_id = ""
            # A model's id tells its family. Without one, the provider is all there is to go by.
            nameless = not model_id or model_id.startswith("ocid1.")
            provider = str(group.get("provider") or entry.get("provider")).lower()
            models.append(
                {
                    "name": name,
                    "model_id": model_id != name and model_id,
                    "endpoint_id": section == "dedicated" and endpoint,
                    "kind": KINDS[section],
                    "api_format": nameless and not KINDS[section] and provider == "cohere" and "cohere",
                    "description": str(entry.get("description") or ""),
                }
            )
    return models


def _read_values(path: Path, required: bool, variables: dict[str, str], draft: Draft) -> dict[str, Any]:
    written = _assignments(path, variables, draft) if required or os.path.exists(path) else {}
    if required and not written.keys() & DEFAULTS.keys():
        raise ConfigError(f"{path}: holds none of that gateway's settings, such as PORT or DEFAULT_API_KEYS.")
    draft.left_out += [
        f"{name}: {NO_EQUIVALENT.get(name, 'it has no equivalent')}" for name in written if name not in DEFAULTS
    ]
    values = DEFAULTS | {name: value for name, value in written.items() if value is not None}
    for name in DEFAULTS:
        variable = "OCI_REGION" if name == "REGION" else name
        if variables.get(variable):
            values[name] = LocatedText.at(Place(variable), variables[variable])
            draft.warnings.append(f"{variable} was taken from the environment, which overrides config.py.")
    return values


def _assignments(path: Path, variables: dict[str, str], draft: Draft) -> dict[str, Any]:
    try:
        module = ast.parse(read_text(path))
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ConfigError(f"{Place(str(path), getattr(error, 'lineno', None))}: is not valid Python.") from None
    values: dict[str, Any] = {}
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                try:
                    values[name] = _evaluate(value, values, variables)
                except (ValueError, TypeError, KeyError):
                    draft.left_out.append(f"{name} (line {statement.lineno}): it is computed, and the file is not run")
            case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
                pass
            case _:
                draft.left_out.append(f"the code on line {statement.lineno} of {path.name}: the file is not run")
    return values


def _evaluate(node: ast.expr, known: dict[str, Any], variables: dict[str, str]) -> Any:
    """Literals, earlier names, and the usual ways to read the environment."""
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.Name(name):
            return known[name]
        case ast.Call(function, arguments) if arguments:
            called = ast.unparse(function).removeprefix("os.")
            first, *rest = (_evaluate(argument, known, variables) for argument in arguments)
            if called in ("getenv", "environ.get"):
                return variables.get(first, rest[0] if rest else None)
            if called == "int":
                return int(first)
            if called in ("str", "path.expanduser"):
                return str(first)
        case ast.Subscript(container, ast.Constant(str(name))) if ast.unparse(container).endswith("environ"):
            return variables[name]
    raise ValueError("not a literal")
