"""Prepares a request that holds media: chooses a model that takes it, and reads its PDFs for one that does not."""

from dataclasses import dataclass

from oci_proxy.catalog.catalog import ServedModel
from oci_proxy.core.conversation import Media, Turn
from oci_proxy.core.errors import ProxyError
from oci_proxy.fitting.media import first_obstacle, is_inline_pdf, media_in, newest_media, obstacle, refusal
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.pdfs import PdfReader
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.snapshot import ConfigSnapshot

MAX_NAMED_MODELS = 5


@dataclass(slots=True)
class Attachments:
    """What one request needs to have its media taken care of."""

    config: ConfigSnapshot
    caller: Caller
    record: RequestRecord
    pdfs: PdfReader

    async def prepare(self, turns: list[Turn], models: list[ServedModel]) -> list[ServedModel]:
        """The models that serve the request. Each PDF that one of them cannot take is given its text."""
        attached = media_in(turns)
        if not attached:
            return models
        asked = models[0]
        # The other model keeps the request through the tool calls that answer the user's message.
        asked_at = next((at for at in range(len(turns) - 1, -1, -1) if turns[at].role == "user"), 0)
        current = media_in(turns[asked_at:])
        if (name := asked.definition.media_model) and first_obstacle(current, asked.profile):
            others = self._route(name)
            if others and not first_obstacle(current, others[0].profile):
                models = others
                self.record.model, self.record.adjusted["model"] = others[0], others[0].name
        newest = newest_media(turns)
        if problem := first_obstacle(newest, models[0].profile):
            raise refusal(problem, models[0].name, self._way_out(newest))
        await self.read_pdfs(attached, models)
        return models

    def _route(self, name: str) -> list[ServedModel]:
        """The model and its fallbacks, or nothing if this caller may not use it."""
        try:
            return self.config.route(self.caller, name, "chat")
        except ProxyError:
            return []

    def _way_out(self, newest: list[Media]) -> str:
        chat = (model for model in self.config.models(self.caller) if model.profile.kind == "chat")
        able = [model.name for model in chat if not first_obstacle(newest, model.profile)]
        if not able:
            return "No listed model that you may use takes it, so send the message without it."
        return f"Send the message without it, or to a model that takes it: {', '.join(able[:MAX_NAMED_MODELS])}."

    async def read_pdfs(self, attached: list[Media], models: list[ServedModel]) -> None:
        pdfs = filter(is_inline_pdf, attached)
        wanted = [pdf for pdf in pdfs if any(_needs_text(pdf, model) for model in models)]
        if not wanted:
            return
        limits = self.config.settings.limits
        found = await self.pdfs.read_all([media.url for media in wanted], limits.pdf_pages, limits.pdf_timeout)
        for media, read in zip(wanted, found, strict=True):
            media.text = read.text
            if read.notice != "text" and _needs_text(media, models[0]):
                self.record.adjusted["messages.pdf"] = read.notice


def _needs_text(pdf: Media, model: ServedModel) -> bool:
    return bool(model.definition.prompt_format or obstacle(pdf, model.profile))
