"""The embedding, rerank and guardrail actions. Each result is computed from the words of the input."""

import math
import re
import struct
from base64 import b64encode
from hashlib import blake2b
from typing import Any

from oci_proxy.emulator.errors import ApiError, Json, malformed
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.prompt import MEDIA_TOKENS, count_tokens
from oci_proxy.emulator.rules import UNSAFE_MARKER, check_range

MAX_INPUTS = 96
MAX_DOCUMENTS = 1000
MAX_TOPICS = 25
MAX_JUDGED_IMAGES = 5
COMMON_WORDS = frozenset(re.findall(r"\w+", "a an and are do does for how i in is it of on or the to what which who"))
MODERATION = {
    "OVERALL": re.compile(rf"\b(kill|hate|bomb|{UNSAFE_MARKER})\b", re.IGNORECASE),
    "BLOCKLIST": re.compile(r"\bEMULATE_BLOCKLIST\b"),
}
INJECTION = re.compile(r"\bignore (all |your |the )?(previous|prior|above) instructions\b", re.IGNORECASE)
PERSONAL = {
    "EMAIL": re.compile(r"\b[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+"),
    "TELEPHONE_NUMBER": re.compile(r"(?<![\w+])\+?\(?\d(?:[ ().-]{0,2}\d){8,14}\b"),
}


def _words(text: str) -> set[str]:
    words = set(re.findall(r"\w+", text.lower()))
    return {word.removesuffix("s") for word in words - COMMON_WORDS or words} or {text}


def _vector(text: str, input_type: str, width: int) -> list[float]:
    vector = [0.0] * width
    # Two features of low weight separate texts that have the same words, and a query from a document.
    for feature, weight in [*((word, 1.0) for word in sorted(_words(text))), (f" {text}", 0.05), (input_type, 0.05)]:
        for number in struct.unpack("<8I", blake2b(feature.encode(), digest_size=32).digest()):
            vector[(number >> 1) % width] += weight if number & 1 else -weight
    length = math.hypot(*vector)
    return [value and round(value / length, 8) for value in vector]


def _as_type(vector: list[float], kind: str) -> Any:
    if kind == "base64":
        return b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
    if kind.endswith("int8"):
        return [round(value * 127) + (128 if kind == "uint8" else 0) for value in vector]
    if kind.endswith("binary"):
        octets = (vector[start : start + 8] for start in range(0, len(vector), 8))
        packed = (sum((value > 0) << (7 - bit) for bit, value in enumerate(octet)) for octet in octets)
        return [byte - (128 if kind == "binary" else 0) for byte in packed]
    return vector


def embed(request: Json, model: Model, switches: Switches) -> Json:
    inputs, contents = request.get("inputs", []), request.get("embedContents", [])
    input_type, resizable = request.get("inputType", "SEARCH_DOCUMENT"), len(model.dimensions) > 1
    if bool(inputs) == bool(contents):
        raise malformed("exactly one of inputs and embedContents must hold something")
    if len(inputs + contents) > MAX_INPUTS:
        raise ApiError(f"Invalid 'inputs': size must be between 1 and {MAX_INPUTS}")
    width = request.get("outputDimensions", model.dimensions[0])
    if width not in model.dimensions or ("outputDimensions" in request and not resizable):
        raise ApiError(f"Invalid 'outputDimensions': {width} is not supported by this model.")

    texts = [part["text"] for part in contents if "text" in part]
    images = [part["imageUrl"]["url"] for part in contents if "imageUrl" in part]
    (images if input_type == "IMAGE" else texts).extend(inputs)
    if (images and not model.media) or (contents and not resizable):
        raise ApiError("invalid request: this model takes only text inputs")
    if len(images) > 1 or not all(re.match(r"data:image/[^,]+;base64,.", image) for image in images):
        raise ApiError("invalid request: at most one image may be given, as a base64 data URI")
    if not all(texts):
        raise ApiError("invalid request: texts must not be empty")
    truncate, max_length = request.get("truncate", "END" if switches.embed_truncates else "NONE"), model.context * 4
    if truncate == "NONE" and any(len(text) > max_length for text in texts):
        raise ApiError(f"too many tokens: an input is longer than {model.context} tokens and truncate is NONE")
    texts = [text[-max_length:] if truncate == "START" else text[:max_length] for text in texts]
    tokens = sum(map(count_tokens, texts)) + MEDIA_TOKENS * len(images)
    if model.media and sum(map(len, texts)) > max_length:
        raise ApiError(f"too many tokens: the inputs together must not exceed {model.context} tokens")

    vectors = [_vector(text, input_type, width) for text in ([" ".join(texts + images)] if images else texts)]
    kinds = request.get("embeddingTypes", [])
    reply: Json = {"embeddings": vectors if not kinds or "float" in kinds else []}
    if kinds:
        reply["embeddingsByType"] = {kind: [_as_type(vector, kind) for vector in vectors] for kind in kinds}
    if request.get("isEcho"):
        reply |= {"inputs": inputs} if inputs else {"embedContents": contents}
    usage = {"completionTokens": 0, "promptTokens": tokens, "totalTokens": tokens}
    return {**reply, "modelId": model.name, "modelVersion": model.version, "usage": usage}


def rerank(request: Json, model: Model) -> Json:
    documents, query = request["documents"], _words(request["input"])
    if not request["input"] or not 1 <= len(documents) <= MAX_DOCUMENTS:
        raise ApiError(f"invalid request: a query and between 1 and {MAX_DOCUMENTS} documents are needed")
    check_range(request, "topN", 1, len(documents))
    ranks: list[Json] = []
    for index, document in enumerate(documents):
        words = _words(document)
        score = 0.01 + 0.98 * len(query & words) / math.sqrt(len(query) * len(words))
        echo = {"document": {"text": document}} if request.get("isEcho") else {}
        ranks.append({"index": index, "relevanceScore": round(score, 7), **echo})
    ranks.sort(key=lambda rank: -rank["relevanceScore"])
    return {"modelId": model.name, "documentRanks": ranks[: request.get("topN")]}


def apply_guardrails(request: Json) -> Json:
    items = [request["input"]] if "input" in request else request.get("multimodalInput")
    if not items:
        raise malformed("input or multimodalInput is required")
    version = request.get("guardrailVersionConfig", {}).get("guardrailVersion", "1.0.0")
    images = sum("imageUrl" in item for item in items)
    if images and version.startswith("1.0"):
        raise ApiError("Image input requires guardrail version 1.1.0 or later.")
    if images > MAX_JUDGED_IMAGES:
        raise ApiError(f"Invalid 'multimodalInput': at most {MAX_JUDGED_IMAGES} images are allowed.")
    text, configs = "\n".join(item["content"] for item in items if "content" in item), request["guardrailConfigs"]

    def verdict(pattern: re.Pattern[str]) -> Json:
        found = pattern.search(text) is not None
        return {"score": float(found)} | ({} if "input" in request else {"flaggedModalities": ["TEXT"] * found})

    results: Json = {}
    if (moderation := configs.get("contentModerationConfig")) is not None:
        if any(item.get("languageCode") == "ja" for item in items):
            raise ApiError("Language ja is not supported")
        names = moderation.get("categories") or MODERATION
        results["contentModeration"] = {"categories": [{"name": name, **verdict(MODERATION[name])} for name in names]}
    if "promptInjectionConfig" in configs:
        results["promptInjection"] = verdict(INJECTION)
    if (personal := configs.get("personallyIdentifiableInformationConfig")) is not None:
        results["personallyIdentifiableInformation"] = [
            {"offset": match.start(), "length": len(match[0]), "text": match[0], "label": label, "score": 0.9}
            for label, pattern in PERSONAL.items()
            if label in (personal.get("types") or PERSONAL)
            for match in pattern.finditer(text)
        ]
    if "topicConfig" in configs:
        topics, words = configs["topicConfig"]["topics"], _words(text)
        if len(topics) > MAX_TOPICS:
            raise ApiError(f"Invalid 'topics': size must be between 1 and {MAX_TOPICS}")
        matches = {topic["name"]: _words(topic["name"]) <= words for topic in topics}
        scores = [{"name": name, "score": float(hit), "isMatched": str(hit).lower()} for name, hit in matches.items()]
        results["topicModeration"] = {"topics": scores}
    return {"results": results, "guardrailVersion": {"version": version}}
