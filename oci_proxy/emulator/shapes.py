"""Strict parsing: every request body's shape, as data.

A dict is an object (`!` marks a required key), a list is an array, a set is an enum, and a type is itself.
"""

from typing import Any, NamedTuple

from oci_proxy.emulator.errors import Json, malformed


class Tagged(NamedTuple):
    """An object whose shape is picked by one of its keys."""

    tag: str
    variants: dict[str, Json]


def check(value: Any, shape: Any, ignore_unknown: bool = False, path: str = "body") -> None:
    if isinstance(shape, Tagged):
        check(value, dict, path=path)
        check(value.get(shape.tag), set(shape.variants), path=f"{path}.{shape.tag}")
        check(value, {shape.tag: str, **shape.variants[value[shape.tag]]}, ignore_unknown, path)
    elif isinstance(shape, dict):
        check(value, dict, path=path)
        for key in shape:
            if key[-1] == "!" and value.get(key[:-1]) is None:
                raise malformed(f"{path}.{key[:-1]} is required")
        for key, member in list(value.items()):
            member_shape = None if key.endswith("!") else shape.get(key, shape.get(f"{key}!"))
            if member_shape is None and not ignore_unknown:
                raise malformed(f"{path}.{key} is unknown")
            if member is None or member_shape is None:
                del value[key]  # No later step then meets a null or an unchecked value.
            else:
                check(member, member_shape, ignore_unknown, f"{path}.{key}")
    elif isinstance(shape, list):
        check(value, list, path=path)
        for index, item in enumerate(value):
            check(item, shape[0], ignore_unknown, f"{path}[{index}]")
    elif isinstance(shape, set):
        if not isinstance(value, str) or value not in shape:
            raise malformed(f"{path} must be one of {', '.join(sorted(shape))}")
    elif shape is not object and type(value) is not shape and (shape, type(value)) != (float, int):
        raise malformed(f"{path} must be of type {shape.__name__}")


LEVEL = {"LOW", "MEDIUM", "HIGH"}
TEXT = {"text": str}
URL = {"url!": str, "detail": {"AUTO", "HIGH", "LOW"}}
SAMPLING = {
    **dict.fromkeys(("temperature", "topP", "frequencyPenalty", "presencePenalty"), float),
    **dict.fromkeys(("maxTokens", "topK", "seed"), int),
    "isStream": bool,
    "streamOptions": {"isIncludeUsage": bool},
}

MEDIA = {kind: {f"{kind.lower()}Url!": URL} for kind in ("IMAGE", "AUDIO", "VIDEO", "DOCUMENT")}
PARTS = [Tagged("type", {"TEXT": TEXT, **MEDIA})]
SPEAKER = {"content": PARTS, "name": str}
ASSISTANT = {
    **SPEAKER,
    "toolCalls": [Tagged("type", {"FUNCTION": {"id!": str, "name": str, "arguments": str}})],
    "refusal": str,
    "reasoningContent": str,
    "annotations": [dict],
}
ROLES: dict[str, Json] = dict.fromkeys(("SYSTEM", "DEVELOPER", "USER"), SPEAKER)
JSON_SCHEMA = {"jsonSchema": {"name!": str, "description": str, "schema": dict, "isStrict": bool}}
GENERIC = {
    **SAMPLING,
    **dict.fromkeys(("maxCompletionTokens", "numGenerations", "logProbs"), int),
    "messages!": [Tagged("role", {**ROLES, "ASSISTANT": ASSISTANT, "TOOL": {"content": PARTS, "toolCallId!": str}})],
    "stop": [str],
    "logitBias": dict,
    "isEcho": bool,
    "reasoningEffort": {"NONE", "MINIMAL", *LEVEL},
    "verbosity": LEVEL,
    "serviceTier": {"AUTO", "DEFAULT", "PRIORITY"},
    "responseFormat": Tagged("type", {"TEXT": {}, "JSON_OBJECT": {}, "JSON_SCHEMA": JSON_SCHEMA}),
    "tools": [Tagged("type", {"FUNCTION": {"name!": str, "description": str, "parameters": dict}})],
    "toolChoice": Tagged("type", {"AUTO": {}, "NONE": {}, "REQUIRED": {}, "FUNCTION": {"name!": str}}),
    "isParallelToolCalls": bool,
    "prediction": Tagged("type", {"CONTENT": {"content": [Tagged("type", {"TEXT": TEXT})]}}),
    "webSearchOptions": {
        "searchContextSize": LEVEL,
        "userLocation": dict.fromkeys(("city", "region", "country", "timezone"), str),
    },
    "metadata": dict,
}

BOTH_COHERES = {
    **SAMPLING,
    "stopSequences": [str],
    "responseFormat": Tagged("type", {"TEXT": {}, "JSON_OBJECT": {"schema": dict}}),
    "documents": [object],
    "safetyMode": {"CONTEXTUAL", "STRICT", "OFF"},
    "isRawPrompting": bool,
    "isSearchQueriesOnly": bool,
}
COHERE_CALL = {"name!": str, "parameters!": dict}
COHERE_RESULTS = [{"call!": COHERE_CALL, "outputs!": [dict]}]
COHERE_PARAMETER = {"type!": str, "description": str, "isRequired": bool}
COHERE_ROLES: dict[str, Json] = {
    "USER": {"message": str},
    "SYSTEM": {"message": str},
    "CHATBOT": {"message": str, "toolCalls": [COHERE_CALL]},
    "TOOL": {"toolResults!": COHERE_RESULTS},
}
COHERE = {
    **BOTH_COHERES,
    "message!": str,
    "chatHistory": [Tagged("role", COHERE_ROLES)],
    "preambleOverride": str,
    "maxInputTokens": int,
    "isEcho": bool,
    "tools": [{"name!": str, "description!": str, "parameterDefinitions": dict}],
    "toolResults": COHERE_RESULTS,
    "isForceSingleStep": bool,
    "promptTruncation": {"OFF", "AUTO_PRESERVE_ORDER"},
    "citationQuality": {"ACCURATE", "FAST"},
}

V2_KINDS: dict[str, Json] = {
    "TEXT": TEXT,
    "IMAGE_URL": {"imageUrl!": URL},
    "DOCUMENT": {"document": object},
    "THINKING": {"thinking": str},
}
V2_PARTS = [Tagged("type", V2_KINDS)]
V2_CONTENT = {"content!": V2_PARTS}
V2_CALL = {"id!": str, "type": {"FUNCTION"}, "function!": {"name!": str, "arguments": str}}
V2_ROLES: dict[str, Json] = {
    "SYSTEM": V2_CONTENT,
    "USER": V2_CONTENT,
    "ASSISTANT": {"content": V2_PARTS, "toolPlan": str, "citations": [dict], "toolCalls": [V2_CALL]},
    "TOOL": {**V2_CONTENT, "toolCallId!": str},
}
COHERE_V2 = {
    **BOTH_COHERES,
    "messages!": [Tagged("role", V2_ROLES)],
    "tools": [{"type!": {"FUNCTION"}, "function!": {"name!": str, "description": str, "parameters!": dict}}],
    "toolsChoice": {"REQUIRED", "NONE"},
    "isStrictToolsEnabled": bool,
    "isLogProbsEnabled": bool,
    "thinking": {"type!": {"ENABLED", "DISABLED"}, "tokenBudget": int},
    "citationOptions": {"mode": {"FAST", "ACCURATE", "OFF"}},
    "priority": int,
}

ENVELOPE = {
    "compartmentId!": str,
    "servingMode!": Tagged("servingType", {"ON_DEMAND": {"modelId!": str}, "DEDICATED": {"endpointId!": str}}),
}
GUARDED = Tagged("type", {"TEXT": {"content": str, "languageCode": str}, "IMAGE": {"imageUrl!": {"url!": str}}})
TOPIC_EXAMPLE = {"userText!": str, "classification!": dict}
ACTIONS: dict[str, Json] = {
    "chat": {
        **ENVELOPE,
        "chatRequest!": Tagged("apiFormat", {"GENERIC": GENERIC, "COHERE": COHERE, "COHEREV2": COHERE_V2}),
    },
    "embedText": {
        **ENVELOPE,
        "inputs": [str],
        "embedContents": [Tagged("type", {"TEXT": {"text!": str}, "IMAGE": {"imageUrl!": URL}})],
        "truncate": {"NONE", "START", "END"},
        "inputType": {"SEARCH_DOCUMENT", "SEARCH_QUERY", "CLASSIFICATION", "CLUSTERING", "IMAGE"},
        "isEcho": bool,
        "outputDimensions": int,
        "embeddingTypes": [{"float", "int8", "uint8", "binary", "ubinary", "base64"}],
    },
    "rerankText": {
        **ENVELOPE,
        **dict.fromkeys(("topN", "maxChunksPerDocument", "maxTokensPerDocument"), int),
        "input!": str,
        "documents!": [str],
        "isEcho": bool,
    },
    "applyGuardrails": {
        "compartmentId!": str,
        "input": GUARDED,
        "multimodalInput": [GUARDED],
        "guardrailConfigs!": {
            "contentModerationConfig": {"categories": [{"OVERALL", "BLOCKLIST"}]},
            "personallyIdentifiableInformationConfig": {"types": [str]},
            "promptInjectionConfig": {},
            "topicConfig": {"topics!": [{"name!": str, "description": str}], "fewShotExamples": [TOPIC_EXAMPLE]},
        },
        "guardrailVersionConfig": {"guardrailVersion!": str},
    },
}
