"""Log set-up: JSON lines, or readable ones on a terminal, written to stderr from a thread."""

import logging
import os
import select
import sys
import threading
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from queue import SimpleQueue
from typing import Any

import orjson
import structlog
from structlog.typing import EventDict, Processor

from oci_proxy.settings import Settings

MAX_BACKLOG = 10_000  # lines
GATHER_SECONDS = 0.02  # Waking the thread for each line would cost a tenth of a small request.


class LogWriter:
    """Writes lines from a thread, so that a full disk or an unread pipe cannot hold up requests.

    Lines past the backlog are dropped and counted. The standard QueueHandler and QueueListener cost about four
    times the CPU for each line, because this writes lines in batches.
    """

    def __init__(self, descriptor: int = 2, max_backlog: int = MAX_BACKLOG) -> None:
        self._descriptor, self._max_backlog = descriptor, max_backlog
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        self._dropped = 0
        self._thread = threading.Thread(target=self._write_lines, name="log", daemon=True)
        self._thread.start()

    def msg(self, line: str | bytes) -> None:
        if self._lines.qsize() >= self._max_backlog:
            self._dropped += 1
            return
        if self._dropped:
            self._lines.put(orjson.dumps({"event": "log_lines_dropped", "level": "warning", "count": self._dropped}))
            self._dropped = 0
        self._lines.put(line if isinstance(line, bytes) else line.encode(errors="replace"))

    debug = info = warning = error = critical = msg

    def close(self) -> None:
        self._lines.put(None)
        self._thread.join(timeout=2)

    def _write_lines(self) -> None:
        batch = b""
        while (line := self._lines.get()) is not None:
            if len(batch) + len(line) >= select.PIPE_BUF:  # a longer write could mix with another worker's
                self._write(batch)
                batch = b""
            batch += line + b"\n"
            if self._lines.empty():
                self._write(batch)
                batch = b""
                time.sleep(GATHER_SECONDS)
        self._write(batch)

    def _write(self, data: bytes) -> None:
        with suppress(OSError):
            while data:
                data = data[os.write(self._descriptor, data) :]


class _LibraryLogs(logging.Handler):
    """Passes on what libraries log, without their exceptions' text, which can quote a request's headers."""

    def emit(self, record: logging.LogRecord) -> None:
        kind = record.exc_info[0] if record.exc_info else None
        details = {"exception": kind.__name__} if kind else {}
        message = str(record.msg).partition("\n")[0][:200]  # asyncio puts the exception on later lines
        structlog.get_logger().warning("library", logger=record.name, message=message, **details)


def _name_exception(event: EventDict) -> None:
    """Gives its type and its lines alone. Its text and its frames' variables can hold a prompt or a secret."""
    given = event.pop("exc_info")
    if error := given if isinstance(given, BaseException) else sys.exception():
        event["exception"] = type(error).__name__
        event["traceback"] = "".join(traceback.format_tb(error.__traceback__))


def _readable(logger: Any, method: str, event: Any) -> Any:
    """Clients' text must not move the cursor or forge a line."""
    if "exc_info" in event:
        _name_exception(event)
    return {
        name: repr(value) if type(value) is str and name != "traceback" and not value.isprintable() else value
        for name, value in event.items()
    }


def _json_line(logger: Any, method: str, event: EventDict) -> bytes:
    """One step in place of structlog's three, since every request pays for it."""
    if "exc_info" in event:
        _name_exception(event)
    event["level"] = method
    event["timestamp"] = datetime.now(UTC)
    return orjson.dumps(event, default=repr, option=orjson.OPT_UTC_Z)


def configure_logging(settings: Settings) -> LogWriter:
    """Close the writer before the process exits, so that its last lines get out."""
    writer = LogWriter()
    processors: list[Processor] = [_json_line]
    if settings.log_format == "console" or (settings.log_format == "auto" and sys.stderr.isatty()):
        renderer = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), sort_keys=False)
        processors = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), _readable, renderer]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryLogs()], force=True)
    return writer
