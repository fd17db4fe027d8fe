"""The task that every agent does: its files, and the model's side of it."""

import base64
import struct
import zlib

from oci_proxy.emulator import Says
from tests.support.pdf import pdf_url

TASK = "Tidy the harbour's files, and search the web for the tides."
SUBTASK = "Name the harbour's oldest boat."
SUBTASK_ANSWER = "The oldest boat is the Petrel."
SUMMARY = "So far, the harbour's files were tidied."
DONE = "The harbour is in order."
QUERY = "low tide at the harbour"
TICKET = {"title": 'Mend the "café" pier', "owner": {"teams": [3, 5]}}
PDF_TEXT = "Berth 12 is free"
LOGS = ("north.log", "south.log")
LOG_LINE = "The wind held steady and the watch had nothing to report, " * 3 + "\n"
# How the proxy, Claude Code and Codex each ask for a summary.
SUMMARY_CUES = ("Write the notes now.", "create a detailed summary", "CONTEXT CHECKPOINT COMPACTION")


def write_files(folder):
    (folder / "one.txt").write_text("The first buoy is red.\n")
    (folder / "two.txt").write_text("The second buoy is green.\n")
    (folder / "gate.txt").write_text("The gate is shut.\n")
    (folder / "chart.png").write_bytes(_png(32))
    (folder / "berths.pdf").write_bytes(base64.b64decode(pdf_url(PDF_TEXT).partition(",")[2]))
    for name in LOGS:
        (folder / name).write_text(LOG_LINE * 160)  # This is 7,000 tokens.


def _png(side):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes(range(side))) * side)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def text_of(prompt, *roles):
    return "\n".join(turn.text for turn in prompt.turns if turn.role in roles or not roles)


class ScriptedModel:
    """Plays the main conversation from a generator, which yields a step's name and calls, and gets the next prompt.

    Searches, sub-agents and summaries are conversations of their own, and are told apart by what they ask.
    """

    def __init__(self, steps):
        self.after = {}
        """For each step, the prompt that held its results."""
        self.searches, self.subtasks, self.summaries = [], [], []
        self._steps, self._step = steps, None

    def __call__(self, prompt):
        asked = text_of(prompt, "USER")
        if any(cue in turn.text for turn in prompt.turns[-2:] for cue in SUMMARY_CUES):
            self.summaries.append(prompt)
            return Says(f"<summary>{SUMMARY}</summary>")
        if not prompt.tools:
            self.searches += [prompt] * (QUERY in asked)
            return None
        if SUBTASK in asked and TASK not in asked:
            self.subtasks.append(prompt)
            return Says(SUBTASK_ANSWER)
        if self._step:
            self.after[self._step] = prompt
        try:
            self._step, calls = self._steps.send(prompt if self._step else None)
        except StopIteration:
            return Says(DONE)
        return Says(calls=[(_offered(name, prompt), arguments) for name, arguments in calls])


def _offered(name, prompt):
    """A model can call only what it was offered. The agent reports any other name, and so fails the step."""
    return name if name in prompt.tools else f"not_offered_{name}"
