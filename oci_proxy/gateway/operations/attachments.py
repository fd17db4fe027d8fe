"""Prepares a request that holds media: chooses a model that takes it, and reads its PDFs for one that does not."""

from dataclasses import dataclass

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.conversation import Media, Turn
from oci_proxy.core.errors import ProxyError
from oci_proxy.fitting.media import (
    first_obstacle,
    is_inline_pdf,
    is_text_file,
    media_in,
    newest_media,
    obstacle,
    plain_text,
    refusal,
)
from oci_proxy.gateway.bodies import COPIES, WIDE_COPIES
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.memory import Reservation
from oci_proxy.gateway.pdfs import PdfReader, PdfText
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.snapshot import ConfigSnapshot
from oci_proxy.gateway.stored_media import fill_in
from oci_proxy.state.files import FileStore

MAX_NAMED_MODELS = 5


@dataclass(slots=True)
class Attachments:
    """What one request needs to have its media taken care of."""

    config: ConfigSnapshot
    caller: Caller
    record: RequestRecord
    pdfs: PdfReader
    files: FileStore

    async def prepare(self, turns: list[Turn], models: list[ServedModel]) -> list[ServedModel]:
        """The models that serve the request. Each PDF that one of them cannot take is given its text."""
        attached = media_in(turns)
        if not attached:
            return models
        await self.read_files(attached)
        name = models[0].definition.media_model
        others = self._route(name) if name else []
        if self.record.memory and self.record.memory.is_large:
            await self._read_text_files(attached, [*models, *others], self.record.memory)
        if others:
            models = await self._choose(turns, models, others)
        newest = newest_media(turns)
        if problem := first_obstacle(newest, models[0].profile):
            raise refusal(problem, models[0].name, self._way_out(newest))
        await self.read_pdfs(attached, models)
        return models

    async def read_files(self, attached: list[Media]) -> None:
        await fill_in(self.files, self.caller.owner, self.record, attached, self.config.settings.limits)

    async def read_pdfs(self, attached: list[Media], models: list[ServedModel]) -> None:
        wanted = [pdf for pdf in attached if is_inline_pdf(pdf) and any(_needs_text(pdf, model) for model in models)]
        for pdf, read in zip(wanted, await self._read(wanted), strict=True):
            pdf.text = read.text
            if read.notice != "text" and _needs_text(pdf, models[0]):
                self.record.adjusted["messages.pdf"] = read.notice

    async def _read_text_files(self, attached: list[Media], models: list[ServedModel], memory: Reservation) -> None:
        """Decodes once, off the loop, the files whose text a model or its guardrails may need."""
        files = [media for media in attached if is_text_file(media.url)]
        if not any(model.definition.guardrails for model in models):
            files = [media for media in files if any(_needs_text(media, model) for model in models)]
        if not files:
            return
        size, limit = sum(len(media.url) for media in files) * 3 // 4, self.config.settings.limits.text_bytes
        if size > limit:
            problem = f"The request's text files hold more than {limit} bytes (limits.text_bytes)."
            raise ProxyError(413, problem, code="request_too_large")
        await memory.add((COPIES + WIDE_COPIES) * size)
        for media, text in zip(files, await memory.offload(_texts_in, files), strict=True):
            media.text = text

    async def _read(self, pdfs: list[Media]) -> list[PdfText]:
        limits = self.config.settings.limits
        return await self.pdfs.read_all([pdf.url for pdf in pdfs], limits.pdf_pages, limits.pdf_timeout) if pdfs else []

    async def _choose(self, turns: list[Turn], own: list[ServedModel], others: list[ServedModel]) -> list[ServedModel]:
        """The media model takes over if it can see what the model that was asked for cannot."""
        # It keeps the request through the tool calls that answer the user's message.
        asked_at = next((at for at in range(len(turns) - 1, -1, -1) if turns[at].role == "user"), 0)
        current = media_in(turns[asked_at:])
        if first_obstacle(current, others[0].profile):
            return own
        if not first_obstacle(current, own[0].profile):
            pdfs = [pdf for pdf in current if is_inline_pdf(pdf) and _needs_text(pdf, own[0])]
            texts = await self._read([pdf for pdf in pdfs if not _needs_text(pdf, others[0])])
            if all(read.notice != "no_text" for read in texts):  # A scan is a picture.
                return own
        self.record.model, self.record.adjusted["model"] = others[0], others[0].name
        return others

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


def _texts_in(files: list[Media]) -> list[str]:
    """A file that holds no text gets an empty one, so that it is not decoded again."""
    return [plain_text(media.url) or "" for media in files]


def _needs_text(media: Media, model: ServedModel) -> bool:
    return bool(model.definition.prompt_format or obstacle(media, model.profile))
