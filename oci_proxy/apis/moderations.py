"""OpenAI's Moderations API. The verdict is in OCI's own categories, since OCI judges none of OpenAI's."""

from oci_proxy.apis.fields import filled, invalid, objects, one_of, optional, required, strings
from oci_proxy.core.conversation import Json, Media
from oci_proxy.core.tasks import FLAG_THRESHOLD, GuardrailRequest, GuardrailResult

MAX_INPUTS = 128
MAX_IMAGES = 5
# Typed clients need these keys. Each gets the score 0 and no input types, which is how OpenAI marks a category that it
# did not judge.
UNJUDGED = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening", "illicit", "illicit/violent", "self-harm"),
    *("self-harm/instructions", "self-harm/intent", "sexual", "sexual/minors", "violence", "violence/graphic"),
)


def decode(body: Json) -> list[GuardrailRequest]:
    """Each text is judged separately, while an array of content parts is judged as a whole."""
    given, language = body.get("input"), optional(body, "language", str) or "en"
    if type(given) is list and given and type(given[0]) is dict:
        parts = [_read_part(*part) for part in objects(given, "input")]
        if (images := sum(type(part) is Media for part in parts)) > MAX_IMAGES:
            raise invalid("input", f"holds {images} images, and OCI judges at most {MAX_IMAGES}: send several requests")
        return [GuardrailRequest(parts, language, harm=True)]
    texts = strings(body, "input")
    if not 1 <= len(texts) <= MAX_INPUTS or not all(texts):
        raise invalid("input", f"must be from 1 to {MAX_INPUTS} texts, none of them empty")
    return [GuardrailRequest([text], language, harm=True) for text in texts]


def _read_part(part: Json, at: str) -> str | Media:
    if one_of(part, "type", ("text", "image_url"), at) == "image_url":
        return Media("image", filled(required(part, "image_url", dict, at), "url", str, f"{at}.image_url"))
    return filled(part, "text", str, at)


def reply_body(
    request_id: str, model: str, screenings: list[GuardrailRequest], verdicts: list[GuardrailResult]
) -> Json:
    results = []
    for screening, verdict in zip(screenings, verdicts, strict=True):
        judged = sorted({"text" if type(part) is str else "image" for part in screening.content})
        scores = dict.fromkeys(UNJUDGED, 0.0) | verdict.harm
        results.append(
            {
                "flagged": verdict.harmful,
                "categories": {name: score >= FLAG_THRESHOLD for name, score in scores.items()},
                "category_scores": scores,
                "category_applied_input_types": {name: judged if name in verdict.harm else [] for name in scores},
            }
        )
    return {"id": f"modr-{request_id}", "model": model, "results": results}
