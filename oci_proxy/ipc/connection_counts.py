"""Each worker's count of connections, in memory that they share.

This alone is not a message: it is read before every accept, where asking one peer would cost hundreds of times the
CPU. Without the counts, the first worker to wake can take three quarters of a burst.
"""

import mmap
from array import array
from pathlib import Path

ABSENT = 2**30  # the count of a worker that is not accepting
MAX_LEAD = 2  # connections that a worker may have over the one with fewest


class ConnectionCounts:
    """One worker's view of the counts."""

    def __init__(self, folder: Path, slot: int) -> None:
        with (folder / "connections").open("r+b") as file:
            self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("i")
        self._slot = slot

    @staticmethod
    def create(folder: Path, workers: int) -> None:
        (folder / "connections").write_bytes(array("i", [ABSENT] * workers))

    def report(self, count: int) -> None:
        self._counts[self._slot] = count

    @property
    def is_ahead(self) -> bool:
        return self._counts[self._slot] > min(self._counts) + MAX_LEAD
