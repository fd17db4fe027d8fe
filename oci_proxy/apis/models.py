"""The model list, in one body that suits both OpenAI's and Anthropic's SDKs."""

from datetime import UTC, datetime

from oci_proxy.core.conversation import Json
from oci_proxy.settings import ModelDefinition, Profile


def model_body(
    definition: ModelDefinition, profile: Profile, vendor: str, created: int, now: float, *, is_external: bool
) -> Json:
    chat = profile.kind == "chat"
    deprecated, retires = definition.deprecated_at, definition.retires_at
    return {
        "id": definition.name,
        "object": "model",
        "created": created,
        "owned_by": vendor,
        "permission": [],
        "type": "model",
        "display_name": definition.name,
        "created_at": _in_utc(datetime.fromtimestamp(created, UTC)),
        "lifecycle": "deprecated" if retires or (deprecated and deprecated.timestamp() <= now) else "active",
        "deprecated_at": deprecated and _in_utc(deprecated),
        "retires_at": retires and _in_utc(retires),
        "shutdown_date": retires and _in_utc(retires)[:10],
        "max_input_tokens": profile.context,
        "max_tokens": profile.max_output if chat else None,
        "metadata": {
            "kind": profile.kind,
            "context": profile.context,
            "max_output": profile.max_output if chat else None,
            "tools": chat and profile.tools and definition.prompt_format is None,
            "vision": "image" in profile.media and profile.kind != "rerank",
            "reasoning": profile.reasoning,
            "dedicated": definition.endpoint_id is not None,
            "external": is_external,
            "split": definition.split or None,
            "aliases": definition.aliases,
            "description": definition.description,
        },
    }


def _in_utc(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def list_body(models: list[Json]) -> Json:
    first, last = (models[0]["id"], models[-1]["id"]) if models else (None, None)
    return {"object": "list", "data": models, "has_more": False, "first_id": first, "last_id": last}
