"""The seam to where bytes are kept, and its default, a folder. Names are made of ids, never of what a client sent."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

from oci_proxy.state.store import StoreError

PIECE_BYTES = 512 * 1024


class Blobs(Protocol):
    """Named bytes, in groups: a name is `group/member`. A failure raises StoreError."""

    async def put(self, name: str, content: IO[bytes]) -> None:
        """Stores all of `content`, whole or not at all."""

    def read(self, name: str) -> AsyncIterator[bytes]: ...

    async def delete(self, group: str) -> None: ...


async def read_whole(blobs: Blobs, name: str) -> bytes:
    return b"".join([piece async for piece in blobs.read(name)])


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"its folder of files failed ({error.strerror}; files.folder)") from error


def private_folder(path: Path) -> Path:
    path.mkdir(0o700, parents=True, exist_ok=True)
    return path


class FolderBlobs:
    """`Blobs` on a disk, which the workers of a machine share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def put(self, name: str, content: IO[bytes]) -> None:
        with disk_errors():
            await asyncio.to_thread(self._put, self._folder / name, content)

    def _put(self, path: Path, content: IO[bytes]) -> None:
        private_folder(self._folder)
        content.seek(0)
        with tempfile.NamedTemporaryFile(dir=private_folder(path.parent), delete=False) as draft:
            shutil.copyfileobj(content, draft, PIECE_BYTES)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, path)

    async def read(self, name: str) -> AsyncIterator[bytes]:
        with disk_errors(), await asyncio.to_thread((self._folder / name).open, "rb") as file:
            while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
                yield piece

    async def delete(self, group: str) -> None:
        with disk_errors(), suppress(FileNotFoundError):
            await asyncio.to_thread(shutil.rmtree, self._folder / group)


class Spool:
    """Bytes on their way somewhere, in a file with no name, so that a crash leaves nothing behind."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size = 0

    async def write(self, data: bytes | bytearray) -> None:
        self.size += len(data)
        with disk_errors():
            await asyncio.to_thread(self.file.write, data)

    async def copy(self, blobs: Blobs, name: str) -> None:
        async for piece in blobs.read(name):
            await self.write(piece)
