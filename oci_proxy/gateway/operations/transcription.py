"""Writing down or translating speech. OCI has no model for it, so a chat model listens."""

from oci_proxy.apis.fields import invalid
from oci_proxy.catalog.model import ServedModel
from oci_proxy.gateway.operations.generation import Generate
from oci_proxy.settings import Settings


class Transcribe(Generate):
    """A generation that only the models that hear may serve."""

    async def prepare(self, models: list[ServedModel], settings: Settings) -> list[ServedModel]:
        if "audio" not in models[0].profile.media:
            raise invalid("model", f"names {models[0].name}, which takes no audio. Use one that does, such as Gemini")
        # The client set neither, so they are chosen to fit and give no notice.
        profile, options = models[0].profile, self.generation.conversations[0].options
        options["max_tokens"] = profile.max_output or profile.default_output
        if profile.reasoning and "low" in (profile.efforts or ()):
            options["reasoning_effort"] = "low"  # Thinking counts against the limit, and adds nothing here.
        return [model for model in models if "audio" in model.profile.media]
