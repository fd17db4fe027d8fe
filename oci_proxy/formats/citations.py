"""Turns the sources that each of OCI's formats reports into citations."""

from typing import Any

from oci_proxy.core.conversation import Json
from oci_proxy.core.events import Citation


class AnswerText:
    """One choice's text so far, which sources point into. Google's offsets count its bytes in UTF-8."""

    __slots__ = ("length", "utf8")

    def __init__(self, is_kept: bool) -> None:
        self.length = 0  # in characters
        self.utf8 = bytearray() if is_kept else None


class Sources:
    """Gathers one choice's sources. They are resolved at its end, because a span may arrive before its document."""

    def __init__(self, choice: int) -> None:
        self._choice = choice
        self._documents: dict[str, Json] = {}
        self._spans: dict[tuple[str, int, int], None] = {}  # A stream restates its citations, so these form a set.
        self._pages: dict[tuple[str, str, int, int], None] = {}

    def read_grounding(self, metadata: Json, said: AnswerText) -> None:
        """Read Gemini's `groundingMetadata`."""
        pages = dict(enumerate(chunk.get("web") or {} for chunk in metadata.get("groundingChunks") or ()))
        unused = dict(pages)
        for support in metadata.get("groundingSupports") or ():
            start, end = _span(support.get("segment") or {}, said)
            for index in support.get("groundingChunkIndices") or ():
                unused.pop(index, None)
                self._add_page(pages.get(index, {}), start, end)
        for page in unused.values():  # A page that supports no span is a source of the whole answer.
            self._add_page(page, 0, said.length)

    def read_cohere(self, reply: Json) -> None:
        """Read COHERE's `citations` and `documents`, or the `citations` of a COHEREV2 message."""
        for document in reply.get("documents") or ():
            if type(document) is dict:
                self._documents[str(document.get("id"))] = document
        for citation in reply.get("citations") or ():
            if citation.get("type") in ("PLAN", "THINKING_CONTENT"):
                continue
            ids = [str(one) for one in citation.get("documentIds") or ()]
            for source in citation.get("sources") or ():
                cited = source.get("document") or source.get("tool") or {}
                content = cited.get("document") or cited.get("toolOutput")
                ids.append(str(cited.get("id")))
                self._documents[ids[-1]] = (content if type(content) is dict else {}) | {"is_tool": "tool" in source}
            self._spans |= {(one, _offset(citation.get("start")), _offset(citation.get("end"))): None for one in ids}

    def citations(self) -> list[Citation]:
        found = [Citation(*page, self._choice) for page in self._pages]
        for document_id, start, end in self._spans:
            document = self._documents.get(document_id, {})
            url, title = document.get("url"), document.get("title")
            # Cohere cites every tool result that it uses. One with no address is no source that a reader can open.
            if url or not (document.get("is_tool") or "output" in document):
                address = str(url or f"document:{document_id}")
                found.append(Citation(address, str(title or ""), start, end, self._choice))
        return found

    def _add_page(self, page: Json, start: int, end: int) -> None:
        if page.get("uri"):
            self._pages[str(page["uri"]), str(page.get("title") or page.get("domain") or ""), start, end] = None


def _span(segment: Json, text: AnswerText) -> tuple[int, int]:
    start, end = _offset(segment.get("startIndex")), _offset(segment.get("endIndex"))
    if (said := text.utf8) is None:  # No sources were expected. The offsets are still right for ASCII.
        return min(start, text.length), min(end, text.length)
    quoted = str(segment.get("text") or "").encode()
    # The offsets restart in each part of an answer, so the quoted text decides where the two disagree.
    if quoted and said[start:end] != quoted and (found := said.find(quoted)) >= 0:
        start, end = found, found + len(quoted)
    return _characters(said, start), _characters(said, end)


def _characters(said: bytearray, offset: int) -> int:
    return len(said[:offset].decode(errors="ignore"))


def _offset(value: Any) -> int:
    return int(value or 0) % 2**31
