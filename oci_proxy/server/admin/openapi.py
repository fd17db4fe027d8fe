"""The admin API's OpenAPI document, made from its routes and from the settings' own classes."""

import re
from collections.abc import Iterable
from typing import get_args

from oci_proxy import __version__
from oci_proxy.core.conversation import Json
from oci_proxy.server.route import Route
from oci_proxy.settings import Team
from oci_proxy.state import audit
from oci_proxy.state.directory import StoredKey
from oci_proxy.state.registry import KEY_FIELDS, MAX_OVERLAP

# By handler: the schemas of the request and of the reply, and the parameters of the query.
_OPERATIONS: dict[str, tuple[str | None, str, tuple[str, ...]]] = {
    "list_keys": (None, "KeyList", ("team",)),
    "create_key": ("NewKey", "KeyWithSecret", ()),
    "get_key": (None, "Key", ()),
    "update_key": ("KeyPatch", "Key", ()),
    "delete_key": (None, "Deleted", ()),
    "rotate_key": ("Rotation", "KeyWithSecret", ()),
    "list_teams": (None, "TeamList", ()),
    "create_team": ("NewTeam", "Team", ()),
    "get_team": (None, "Team", ()),
    "update_team": ("TeamPatch", "Team", ()),
    "delete_team": (None, "Deleted", ()),
    "list_people": (None, "PersonList", ()),
    "delete_person": (None, "Deleted", ()),
    "read_audit": (None, "AuditPage", ("limit", "before", *audit.FILTERS)),
    "get_openapi": (None, "Document", ()),
}
_REFERENCE = "#/components/schemas/{model}"
_TEXT, _FLAG, _WHOLE = {"type": "string"}, {"type": "boolean"}, {"type": "integer", "minimum": 1}
_ANY_TEXT = {"type": ["string", "null"]}
_TIME = _ANY_TEXT | {"format": "date-time"}
_ERRORS = (
    "400: a field is wrong. 401: no valid key. 403: not an admin. 404: no such name. "
    "409: the name is taken, the entry is in the config, or the team has keys. 503: the store is down."
)


def document(routes: Iterable[Route]) -> Json:
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    bearer = {"type": "http", "scheme": "bearer", "description": "An admin's key, or an admin's OpenID Connect token."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "oci-proxy admin API", "version": __version__},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {"securitySchemes": {"bearer": bearer}, "schemas": _schemas()},
    }


def _operation(route: Route) -> Json:
    name = route.handler.__name__
    takes, gives, query = _OPERATIONS[name]
    in_path = re.findall(r"\{(\w+)\}", route.path)
    parameters: list[Json] = [{"name": one, "in": "path", "required": True, "schema": _TEXT} for one in in_path]
    for one in query:
        parameters.append({"name": one, "in": "query", "schema": _WHOLE if one in ("limit", "before") else _TEXT})
    responses = {
        "201" if name.startswith("create") else "200": {"description": "Done.", **_content(gives)},
        "default": {"description": _ERRORS, **_content("Error")},
    }
    operation = {
        "operationId": name,
        "summary": route.handler.__doc__,
        "parameters": parameters,
        "responses": responses,
    }
    return operation | ({"requestBody": {"required": takes != "Rotation", **_content(takes)}} if takes else {})


def _schemas() -> Json:
    model = StoredKey.model_json_schema(ref_template=_REFERENCE)
    key = {name: model["properties"][name] for name in KEY_FIELDS}
    team = Team.model_json_schema(ref_template=_REFERENCE)["properties"]
    key["name"] = team["name"] = _TEXT | {"minLength": 1, "maxLength": 100, "pattern": "^[^/{}]+$"}
    origin = {"id": _TEXT, "source": {"enum": ["config", "store"]}, "created_at": _TIME, "created_by": _ANY_TEXT}
    shown_key = key | origin | {"hint": _ANY_TEXT, "person": _ANY_TEXT, "rotated_at": _TIME, "overlap_ends": _TIME}
    shown_key["name"] = _TEXT  # A name in the config may hold any character.
    overlap = {"type": "number", "minimum": 0, "maximum": MAX_OVERLAP, "default": 0}
    budget_patch = _patch(model["$defs"]["Budget"]["properties"])
    return dict(model["$defs"]) | {
        "NewKey": _object(key, ["name"]),
        "KeyPatch": _patch(key | {"budget": budget_patch}),
        "Key": _object(shown_key),
        "KeyWithSecret": _object(shown_key | {"key": _TEXT | {"description": "The secret. Only its hash is kept."}}),
        "KeyList": _object({"data": _list("Key")}),
        "Rotation": _object({"overlap_seconds": overlap | {"description": "How long the old secret works."}}, []),
        "NewTeam": _object(team, ["name"]),
        "TeamPatch": _patch(team | {"budget": budget_patch}),
        "Team": _object(team | origin | {"name": _TEXT}),
        "TeamList": _object({"data": _list("Team")}),
        "Person": _object(
            {"id": _TEXT, "name": _TEXT, "groups": {"type": "array", "items": _TEXT}, "team": _ANY_TEXT, "admin": _FLAG}
        ),
        "PersonList": _object({"data": _list("Person")}),
        "AuditEntry": _audit_entry(),
        "AuditPage": _object({"data": _list("AuditEntry"), "next": {"type": ["integer", "null"]}}),
        "Deleted": _object({"name": _TEXT, "deleted": _FLAG}),
        "Document": {"type": "object"},
        "Error": _object({"error": {"type": "object", "properties": {"message": _TEXT, "code": _ANY_TEXT}}}),
    }


def _audit_entry() -> Json:
    who = {"actor": _TEXT, "actor_id": _ANY_TEXT, "via": {"enum": get_args(audit.Via)}, "address": _ANY_TEXT}
    what = {"action": {"enum": get_args(audit.Action)}, "kind": {"enum": get_args(audit.Kind)}, "name": _TEXT}
    changes = {"type": "object", "additionalProperties": _object({"from": {}, "to": {}})}
    return _object({"id": _WHOLE, "time": _TIME, **who, **what, "changes": changes})


def _object(properties: Json, required: list[str] | None = None) -> Json:
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _patch(properties: Json) -> Json:
    """It has no defaults, which a generated client would send for the fields that its user left alone."""
    patch = {}
    for name, schema in properties.items():
        choices = schema.get("anyOf") or [
            {word: schema[word] for word in schema if word != "default"},
            {"type": "null"},
        ]
        patch[name] = {"anyOf": choices}
    return _object(patch, [])


def _list(name: str) -> Json:
    return {"type": "array", "items": {"$ref": f"#/components/schemas/{name}"}}


def _content(name: str) -> Json:
    return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}}
