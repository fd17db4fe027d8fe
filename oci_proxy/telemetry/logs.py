"""Log set-up: JSON lines, or readable ones on a terminal, written to stderr from a thread."""

import logging
import os
import select
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import orjson
import structlog
from structlog.typing import Processor

from oci_proxy.settings import Settings

BACKLOG = 10_000  # lines; past it they are dropped, and counted
GATHER_SECONDS = 0.02  # waking the thread for each line would cost a tenth of a small request


class LogWriter:
    """A full disk, or a pipe that nobody reads, must not hold up requests."""

    def __init__(self) -> None:
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        self._dropped = 0
        self._thread = threading.Thread(target=self._write_lines, name="log", daemon=True)
        self._thread.start()

    def msg(self, line: str | bytes) -> None:
        if self._lines.qsize() >= BACKLOG:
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
                _write(batch)
                batch = b""
            batch += line + b"\n"
            if self._lines.empty():
                _write(batch)
                batch = b""
                time.sleep(GATHER_SECONDS)
        _write(batch)


def _write(data: bytes) -> None:
    with suppress(OSError):
        while data:
            data = data[os.write(2, data) :]


class _LibraryLogs(logging.Handler):
    """Passes on what libraries log, without their exceptions' text, which can quote a request's headers."""

    def emit(self, record: logging.LogRecord) -> None:
        kind = record.exc_info[0] if record.exc_info else None
        details = {"exception": kind.__name__} if kind else {}
        message = str(record.msg).partition("\n")[0][:200]  # asyncio puts the exception on later lines
        structlog.get_logger().warning("library", logger=record.name, message=message, **details)


def _readable(logger: Any, method: str, event: Any) -> Any:
    """Clients' text must not move the cursor or forge a line."""
    return {
        name: repr(value) if type(value) is str and name != "traceback" and not value.isprintable() else value
        for name, value in event.items()
    }


def configure_logging(settings: Settings) -> LogWriter:
    """Close the writer before the process exits, so that its last lines get out."""
    writer = LogWriter()
    processors: list[Processor] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    if settings.log_format == "console" or (settings.log_format == "auto" and sys.stderr.isatty()):
        processors += [_readable, structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), sort_keys=False)]
    else:
        processors.append(structlog.processors.JSONRenderer(orjson.dumps))
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryLogs()], force=True)
    return writer
