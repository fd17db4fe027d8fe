"""Turns a union of objects into one object, for the places where a model takes no union."""

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.fitting.schema_keywords import NOTES, as_json, sentence

_OBJECT = ("type", "object")


def as_one_object(schema: Json) -> Json:
    """One object with the properties of every form of a plain schema's `anyOf`, and the rule in words."""
    forms = [as_one_object(form) if "anyOf" in form else form for form in schema["anyOf"]]
    variants: dict[str, dict[bytes, Json]] = {}
    for form in forms:
        for name, child in form.get("properties", {}).items():
            variants.setdefault(name, {}).setdefault(orjson.dumps(child), child)
    own = schema.get("properties", {})
    properties = own | {name: _either(list(found.values())) for name, found in variants.items() if name not in own}
    always = set.intersection(*(set(form.get("required", ())) for form in forms))
    required = [*schema.get("required", ()), *(name for name in forms[0].get("required", ()) if name in always)]
    rules = " ".join(f"({number}) {_rule(form, own)}" for number, form in enumerate(forms, 1))

    merged = {key: value for key, value in schema.items() if key != "anyOf"}
    merged |= {"type": "object", "properties": properties}
    merged[NOTES] = [*schema.get(NOTES, ()), f"It must take one of these forms. {rules}"]
    return merged | {"required": list(dict.fromkeys(required))} if required else merged


def _either(variants: list[Json]) -> Json:
    if len(variants) == 1:
        return variants[0]
    rest = [{key: value for key, value in variant.items() if key != "enum"} for variant in variants]
    if all("enum" in variant for variant in variants) and all(other == rest[0] for other in rest):
        values = {orjson.dumps(value): value for variant in variants for value in variant["enum"]}
        return rest[0] | {"enum": list(values.values())}
    return {"anyOf": variants}


def _rule(form: Json, shared: Json) -> str:
    properties, required = form.get("properties", {}), dict.fromkeys(form.get("required", ()))
    said = [form.get("description", ""), *form.get(NOTES, ())]
    if required:
        said.append(f"It needs {', '.join(required)}.")
    if optional := [name for name in properties if name not in required]:
        said.append(f"It may have {', '.join(optional)}.")
    for name, child in properties.items():
        if name in shared:
            said.append(f"Its {name} must also fit {as_json(child)}.")
        elif "enum" in child:
            said.append(f"Its {name} is {' or '.join(map(as_json, child['enum']))}.")
        elif "type" in child:
            said.append(f"Its {name} is of type {child['type']}.")
    told = ("properties", "required", "description", NOTES)
    said += [sentence(key, value) for key, value in form.items() if key not in told and (key, value) != _OBJECT]
    return " ".join(filter(None, said)) or "Anything."
