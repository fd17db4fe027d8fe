"""Reads PDFs for the models that take no documents, and remembers their text, since clients resend them every turn."""

import asyncio
import hashlib
import os
import sys
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from oci_proxy.core import jsonio
from oci_proxy.core.errors import ProxyError

MAX_CHARACTERS = 4_000_000  # This holds for one PDF and for all of a request's. No model's context is larger.
MAX_MEMORY = 2**30
MAX_NEW_PER_REQUEST = 20
CACHE_CHARACTERS = 32_000_000
READERS_AT_ONCE = 2
_ENTRY_CHARACTERS = 1000  # Each entry counts for this much more, which bounds their number too.


@dataclass(frozen=True, slots=True)
class PdfText:
    """What a model is told in place of a PDF, and the notice that the client gets."""

    text: str
    notice: str


_TOO_MANY = PdfText(f"[A PDF was left out: the proxy reads {MAX_NEW_PER_REQUEST} new PDFs in a request.]", "omitted")
_TOO_LONG = PdfText("[A PDF was left out: the conversation's later PDFs hold all the text that fits.]", "omitted")
_UNREADABLE = PdfText("[A PDF could not be read: it is damaged, needs a password, or took too long.]", "unreadable")
_Key = tuple[bytes, int, int]


class PdfReader:
    """One worker's PDF processes and cache. Requests that hold the same PDF share one reading of it."""

    def __init__(self) -> None:
        self._cache: OrderedDict[_Key, PdfText] = OrderedDict()
        self._size = 0
        self._reading: dict[_Key, asyncio.Task[PdfText]] = {}
        self._places = asyncio.Semaphore(READERS_AT_ONCE)

    async def read_all(self, urls: list[str], max_pages: int, seconds: int) -> list[PdfText]:
        """The text of each data: URI. The last ones are read first, since they matter most."""
        digests = await asyncio.to_thread(lambda: [hashlib.sha256(url.encode()).digest() for url in urls])
        texts: list[PdfText] = []
        allowance, room = MAX_NEW_PER_REQUEST, MAX_CHARACTERS
        for url, digest in zip(reversed(urls), reversed(digests), strict=True):
            key = (digest, max_pages, seconds)
            if key in self._cache:
                self._cache.move_to_end(key)
                found = self._cache[key]
            elif (allowance := allowance - 1) < 0:
                found = _TOO_MANY
            else:
                found = await self._read_once(key, url)
            room -= len(found.text)  # A small file can hold much text, and a request can repeat it.
            texts.append(_TOO_LONG if texts and room < 0 else found)
        return texts[::-1]

    async def aclose(self) -> None:
        for task in self._reading.values():
            task.cancel()
        await asyncio.gather(*self._reading.values(), return_exceptions=True)

    async def _read_once(self, key: _Key, url: str) -> PdfText:
        if key not in self._reading:
            await self._places.acquire()  # The request waits here, so a client that leaves has queued no work.
            if key in self._cache or key in self._reading:
                self._places.release()
            else:
                self._reading[key] = asyncio.create_task(self._read(key, url))
        return self._cache.get(key) or await asyncio.shield(self._reading[key])

    async def _read(self, key: _Key, url: str) -> PdfText:
        try:
            found = self._cache[key] = _describe(await _extract(url, *key[1:]))
        finally:
            del self._reading[key]
            self._places.release()
        self._size += len(found.text) + _ENTRY_CHARACTERS
        while self._size > CACHE_CHARACTERS:
            self._size -= len(self._cache.popitem(last=False)[1].text) + _ENTRY_CHARACTERS
        return found


async def _extract(url: str, max_pages: int, seconds: int) -> list[bytes]:
    """The whole lines that the program wrote before it ended."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("pdf_text.py"))]
    command += map(str, (max_pages, seconds, MAX_MEMORY, MAX_CHARACTERS))
    # The program parses what a stranger sent, so it gets none of the proxy's secrets.
    environment = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_", "HOME"))}
    pipe, discard = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=discard, env=environment, start_new_session=True
        )
    except OSError as error:
        problem = f"The proxy could not start a process to read a PDF: {error.strerror}."
        raise ProxyError(503, problem, code="pdf_reader_unavailable") from None
    try:
        output, _ = await process.communicate(url.partition(",")[2].encode())
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    return output.split(b"\n")[:-1]


def _describe(lines: list[bytes]) -> PdfText:
    if len(lines) < 2:
        return _UNREADABLE
    total, pages = int(lines[0]), [jsonio.loads(line) for line in lines[1:]]
    if not any(pages):
        which = "" if len(pages) == total else f" in its first {len(pages)} of {total} pages"
        return PdfText(f"[A PDF has no text{which}. It may be a scan, which this model cannot see.]", "no_text")
    sections = [f"[PDF page {at} of {total}]\n{text or '(This page has no text.)'}" for at, text in enumerate(pages, 1)]
    if len(pages) < total:
        sections.append(f"[Pages {len(pages) + 1} to {total} were left out: the PDF passed the proxy's limits.]")
    return PdfText("\n\n".join(sections), "text" if len(pages) == total else "truncated")
