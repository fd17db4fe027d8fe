"""OCI's applyGuardrails action."""

from oci_proxy.core.conversation import Json, Media
from oci_proxy.core.errors import bad_reply
from oci_proxy.core.tasks import GuardrailRequest, GuardrailResult

PATH = "/actions/applyGuardrails"
IMAGES_VERSION = "1.1.0"  # This is the first version that judges images, and OCI's default is older.


def encode(screening: GuardrailRequest) -> Json:
    checks: Json = {}
    if screening.harm:
        checks["contentModerationConfig"] = {"categories": ["OVERALL", "BLOCKLIST"]}
    if screening.injection:
        checks["promptInjectionConfig"] = {}
    if screening.personal_data is not None:
        checks["personallyIdentifiableInformationConfig"] = {"types": screening.personal_data}
    text = {"type": "TEXT", "content": _text(screening), "languageCode": screening.language}
    images = [{"type": "IMAGE", "imageUrl": {"url": part.url}} for part in screening.content if type(part) is Media]
    if images:
        return {
            "multimodalInput": [text, *images] if text["content"] else images,
            "guardrailConfigs": checks,
            "guardrailVersionConfig": {"guardrailVersion": IMAGES_VERSION},
        }
    return {"input": text, "guardrailConfigs": checks}


def decode(reply: Json, screening: GuardrailRequest) -> GuardrailResult:
    """Read the verdict.

    A score that is missing from the reply is an error, so that unchecked content never passes as clean. Personal data
    has no score, and its list may be absent when none was found.
    """
    results, verdict = reply["results"], GuardrailResult()
    if screening.harm:
        categories = results["contentModeration"]["categories"]
        verdict.harm = {category["name"].lower(): float(category["score"]) for category in categories}
        if not verdict.harm:
            raise bad_reply("holds no verdict")
    if screening.injection:
        verdict.injection = float(results["promptInjection"]["score"])
    findings = results.get("personallyIdentifiableInformation") or ()
    whole = "" if all(found.get("text") for found in findings) else _text(screening)
    for found in findings:
        text = found.get("text") or whole[found["offset"] : found["offset"] + found["length"]]
        if text:
            verdict.personal_data.append((str(text), str(found["label"])))
    return verdict


def _text(screening: GuardrailRequest) -> str:
    return "\n\n".join(part for part in screening.content if type(part) is str)
