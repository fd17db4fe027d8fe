"""The model list, in one body that suits both OpenAI's and Anthropic's SDKs."""

from oci_proxy.core.conversation import Json
from oci_proxy.core.times import rfc3339
from oci_proxy.settings import ModelDefinition, Profile


def model_body(
    definition: ModelDefinition, profile: Profile, vendor: str, created: int, now: float, *, is_external: bool
) -> Json:
    chat = profile.kind == "chat"
    deprecated = definition.deprecated_at.timestamp() if definition.deprecated_at else None
    retires = rfc3339(definition.retires_at.timestamp()) if definition.retires_at else None
    return {
        "id": definition.name,
        "object": "model",
        "created": created,
        "owned_by": vendor,
        "permission": [],
        "type": "model",
        "display_name": definition.name,
        "created_at": rfc3339(created),
        "lifecycle": "deprecated" if retires or (deprecated and deprecated <= now) else "active",
        "deprecated_at": rfc3339(deprecated),
        "retires_at": retires,
        "shutdown_date": retires and retires[:10],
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
