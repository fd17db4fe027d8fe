"""A program that reads a base64 PDF on standard input, and writes its text as lines of JSON.

It runs in a process of its own, since parsing holds the GIL and a thread cannot be stopped. The first line is the
number of pages, and each later one is a page's text, so that a run which is cut short has still delivered some.
"""

import base64
import io
import json
import resource
import signal
import sys
from contextlib import suppress


def main(max_pages: int, seconds: int, max_memory: int, max_characters: int) -> None:
    signal.alarm(seconds)  # This ends the process even if the proxy has gone.
    with suppress(ValueError, OSError):  # macOS does not allow this limit.
        resource.setrlimit(resource.RLIMIT_AS, (max_memory, max_memory))
    from pypdf import PdfReader

    pages = PdfReader(io.BytesIO(base64.b64decode(sys.stdin.buffer.read() + b"=="))).pages
    print(len(pages), flush=True)
    for page in pages[:max_pages]:
        try:
            text = page.extract_text().strip()
        except Exception:  # A damaged page raises errors of many kinds, and the others may still be read.
            text = "(This page could not be read.)"
        if (max_characters := max_characters - len(text)) < 0:
            return
        print(json.dumps(text), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
