"""The control plane: lists of models, dedicated endpoints and imported models."""

from collections.abc import Iterator
from dataclasses import replace

from aiohttp import web

from oci_proxy.emulator.errors import ApiError, Json, not_authorized
from oci_proxy.emulator.models import NEVER_ON_DEMAND, Model, model_ocid, ocid
from oci_proxy.emulator.playback import Reply

COLLECTIONS = ("models", "endpoints", "importedModels")
CAPABILITIES = {"chat": "CHAT", "embed": "TEXT_EMBEDDINGS", "rerank": "TEXT_RERANK", "speech": "TEXT_TO_AUDIO"}
IMPORTED_CAPABILITIES = {"chat": "TEXT_TO_TEXT", "embed": "EMBEDDING", "rerank": "RERANK"}
CREATED = "2025-01-01T00:00:00.000Z"
FILTERS = ("id", "vendor", "displayName", "lifecycleState")


def _items(collection: str, models: dict[str, Model], region: str, compartment: str) -> Iterator[Json]:
    for model in models.values():
        item: Json = {
            "id": model_ocid(model, region),
            "displayName": model.name,
            "compartmentId": compartment,
            "lifecycleState": "ACTIVE",
            "timeCreated": CREATED,
            "freeformTags": {},
            "definedTags": {},
        }
        described = item | {"vendor": model.vendor, "version": model.version}
        if collection == "endpoints" and model.endpoint_id:
            cluster = ocid("generativeaidedicatedaicluster", region, model.name)
            hosted = {"id": model.endpoint_id, "modelId": item["id"], "dedicatedAiClusterId": cluster}
            yield item | hosted | {"contentModerationConfig": {"isEnabled": False}}
        elif collection == "importedModels" and model.origin == "imported":
            source = {"sourceType": "HUGGING_FACE_MODEL", "modelId": f"emulator/{model.name}"}
            yield described | {"capabilities": [IMPORTED_CAPABILITIES[model.kind]], "dataSource": source}
        elif collection == "models" and model.origin != "imported":
            summary: Json = described | {
                "capabilities": [CAPABILITIES[model.kind]],
                "type": model.origin.upper(),
                "baseModelId": model.base and model_ocid(replace(model, name=model.base), region),
                "isLongTermSupported": True,
                "timeDeprecated": model.deprecated,
                "timeOnDemandRetired": model.retired if model.origin == "base" else None,
                "timeDedicatedRetired": None,
            }
            if any(other.base == model.name for other in models.values()):  # OCI lists a tunable model twice.
                twin = ocid("generativeaimodel", region, f"{model.name} twin")
                capabilities = [CAPABILITIES[model.kind], "FINE_TUNE"]
                yield summary | {"id": twin, "capabilities": capabilities, "timeOnDemandRetired": NEVER_ON_DEMAND}
            yield summary


def listing(
    request: web.Request, route: str, models: dict[str, Model], region: str, compartment: str, page_size: int
) -> Reply:
    collection, _, wanted_id = route.partition("/")
    query = request.query
    items = list(_items(collection, models, region, query.get("compartmentId", compartment)))
    if wanted_id:
        if found := [item for item in items if item["id"] == wanted_id]:
            return Reply.of(found[0])
        raise not_authorized("no such resource")
    if "compartmentId" not in query:
        raise ApiError("compartmentId is required", code="MissingParameter")
    check_compartment(query["compartmentId"])
    items = [item for item in items if all(item.get(name) == query[name] for name in FILTERS if name in query)]
    if capabilities := set(query.getall("capability", [])):
        items = [item for item in items if capabilities & set(item.get("capabilities", []))]
    if query.get("sortBy") == "displayName":
        items.sort(key=lambda item: item["displayName"], reverse=query.get("sortOrder") == "DESC")
    page, limit = query.get("page", "0"), query.get("limit", "1000")
    if not all(text.isdecimal() and len(text) < 9 for text in (page, limit)) or not 1 <= int(limit) <= 1000:
        raise ApiError("Invalid page or limit", code="InvalidParameter")
    end = int(page) + min(int(limit), page_size)
    reply = Reply.of({"items": items[int(page) : end]})
    if end < len(items):
        reply.headers["opc-next-page"] = str(end)
    return reply


def check_compartment(compartment_id: str) -> None:
    if not compartment_id.startswith(("ocid1.compartment.", "ocid1.tenancy.")):
        raise not_authorized("compartmentId is not the OCID of a compartment or tenancy")
