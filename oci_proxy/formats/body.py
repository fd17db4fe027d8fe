"""Reads the body of a reply, which is either one JSON document or a stream of events."""

import codecs
from abc import ABC, abstractmethod

from oci_proxy.core.errors import Fault, UpstreamError, reply_too_large
from oci_proxy.core.events import Event
from oci_proxy.core.sse import DataLines
from oci_proxy.formats.collector import MAX_PIECE_LENGTH, Collector

_LEADING = b" \t\r\n" + codecs.BOM_UTF8


class BodyDecoder(ABC):
    """Decodes one reply. A subclass reads the document, or the stream's lines, into `collector`.

    Call `feed` until the body ends or `done` is true, and then `end`, which raises if the reply failed.
    A failure waits for `end`, so that the events before it are delivered however the bytes were split.
    """

    def __init__(self, collector: Collector, max_bytes: int, piece_size: int | None) -> None:
        self.done = False
        self.collector = collector
        self._max_bytes, self._piece_size = max_bytes, piece_size
        self._lines = DataLines(max_bytes)
        self._whole: bytearray | None = None
        self._streaming = False
        self._failure: UpstreamError | None = None

    def feed(self, data: bytes) -> list[Event]:
        try:
            if not self._streaming and self._whole is None:
                # The content type does not always match the body, so the first byte decides.
                data = data.lstrip(_LEADING)
                self._whole = bytearray() if data[:1] == b"{" else None
                self._streaming = bool(data) and self._whole is None
            if self._whole is None:
                self._read_lines(self._lines.feed(data))
            elif len(self._whole) + len(data) > self._max_bytes:
                raise reply_too_large(self._max_bytes)
            else:
                self._whole += data
        except UpstreamError as failure:
            self._failure, self.done = failure, True
        events, self.collector.events = self.collector.events, []
        return events

    def end(self, *, cut_short: bool = False) -> list[Event]:
        """`cut_short` says that the proxy has all it wants and stopped reading."""
        if self._failure:
            raise self._failure
        if self._whole is not None:
            if self._piece_size:
                self.collector.piece_size = min(self._piece_size, MAX_PIECE_LENGTH)
            self._read_whole(self._whole)
        elif not cut_short:
            self._read_lines(self._lines.end())
            if not (self.collector.finished or self._may_end_unfinished()):
                problem = "OCI's stream ended before the answer was finished."
                raise UpstreamError(502, problem, Fault.NETWORK, code="upstream_incomplete")
        self.collector.close(cut_short=cut_short)
        events, self.collector.events = self.collector.events, []
        return events

    @abstractmethod
    def _read_whole(self, body: bytearray) -> None: ...

    @abstractmethod
    def _read_lines(self, lines: list[bytes]) -> None: ...

    def _may_end_unfinished(self) -> bool:
        """Whether the stream is complete although some choice has had no finish event."""
        return False
