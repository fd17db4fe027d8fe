"""Each key's files: a row in the store for each, and the bytes in a folder or a bucket.

Bytes are written before their row and removed after it. A `due` row names every group of bytes that may have to go,
so that no crash leaves any behind for good.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from oci_proxy.core.bulk import MESSAGE_RESULTS, StoredFile, is_id
from oci_proxy.core.errors import ConfigError, ProxyError, needs_extra
from oci_proxy.settings import Settings
from oci_proxy.settings.storage import Files
from oci_proxy.state.allowance import owned
from oci_proxy.state.blobs import Blobs, FolderBlobs, Spool, disk_errors, private_folder
from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.location import state_file
from oci_proxy.state.store import StoreError, T, Transaction

FILE, DUE, STORAGE = "file/", "due/", "storage/"
DRAFT_SECONDS = 86400  # for which bytes may wait for their row
MIN_ROWS_READ = 100


def row_of(kind: str, owner: str, name: str = "") -> str:
    return f"{owned(kind.removesuffix('/'), owner)}/{name}"


def due_row(moment: float, name: str, owner: str = "") -> str:
    """With no owner it stands for bytes alone."""
    return f"{DUE}{int(moment):012d}/{name}/{quote(owner, safe='')}"


def content_of(file_id: str) -> str:
    return f"{file_id}/content"


@dataclass(slots=True)
class Paging:
    """Which rows of a list are wanted. `after` and `before` are ids, in the list's order."""

    limit: int
    after: str | None = None
    before: str | None = None
    newest_first: bool = True


def read_page(
    tx: Transaction, prefix: str, paging: Paging, load: Callable[..., T], keep: Callable[[T], bool]
) -> tuple[list[T], bool]:
    """The page, and whether more follow in the direction of paging. A cursor's row need not exist any more."""
    cursor, descending = paging.before or paging.after, paging.newest_first != bool(paging.before)
    names = tx.names(prefix)[:: -1 if descending else 1]
    if cursor:
        edge = f"{prefix.rpartition('/')[0]}/{cursor}"
        names = [name for name in names if (name < edge if descending else name > edge)]
    found: list[T] = []
    step = max(paging.limit + 1, MIN_ROWS_READ)
    for start in range(0, len(names), step):
        rows = tx.get_many(some := names[start : start + step])
        found += filter(keep, [load(**rows[name]) for name in some if name in rows])
        if len(found) > paging.limit:
            break
    return found[: paging.limit][:: -1 if paging.before else 1], len(found) > paging.limit


def check_room(tx: Transaction, owner: str, size: int, limits: Files) -> None:
    count, used = tx.get(row_of(STORAGE, owner)) or (0, 0)
    if count >= limits.max_per_key:
        problem = f"{limits.max_per_key} files and open batches (files.max_per_key)"
    elif used + size > limits.max_bytes_per_key:
        problem = f"{limits.max_bytes_per_key} bytes (files.max_bytes_per_key), and has {used}"
    else:
        return
    raise ProxyError(413, f"A key may keep {problem}. Delete some files.", code="storage_limit_exceeded")


def count_storage(tx: Transaction, owner: str, files: int, size: int) -> None:
    """Guard the owner's `STORAGE` row."""
    count, used = tx.get(name := row_of(STORAGE, owner)) or (0, 0)
    if count + files > 0:
        tx.put(name, [count + files, used + size])
    else:
        tx.delete([name])


def add_file(tx: Transaction, owner: str, file: StoredFile) -> None:
    tx.put(row_of(FILE, owner, file.id), file)
    tx.delete([due_row(file.created_at + DRAFT_SECONDS, file.id)])
    if file.expires_at:
        tx.put(due_row(file.expires_at, file.id, owner), 0)
    count_storage(tx, owner, 1, file.size)


def drop_file(tx: Transaction, owner: str, file_id: str) -> None:
    if row := tx.get(name := row_of(FILE, owner, file_id)):
        tx.delete([name, due_row(row["expires_at"] or 0, file_id, owner)])
        tx.put(due_row(0, file_id), 0)
        count_storage(tx, owner, -1, -row["size"])


def _is_live(file: StoredFile, now: float) -> bool:
    return not file.expires_at or file.expires_at > now


def make_bucket(settings: Files) -> Blobs:
    """Does not connect yet."""
    try:
        from oci_proxy.state.bucket import BucketBlobs
    except ImportError:
        raise ConfigError(f"files.bucket {needs_extra('s3')}") from None
    return BucketBlobs(settings)


class FileStore:
    """One worker's access to files. Nothing is opened until it is used."""

    def __init__(self, settings: Settings, executor: Callable[[str], StoreExecutor]) -> None:
        self.limits = self._place = settings.files
        self._state = settings.state
        self._executor = executor

    @property
    def db(self) -> StoreExecutor:
        return self._executor("files")

    @cached_property
    def folder(self) -> Path:
        beside = state_file(self._state) or state_file(None)
        assert beside
        return self._place.folder or beside.with_name("files")

    @cached_property
    def blobs(self) -> Blobs:
        """Raises ConfigError if a bucket lacks its library."""
        return make_bucket(self._place) if self._place.bucket else FolderBlobs(self.folder)

    @contextmanager
    def spool(self) -> Iterator[Spool]:
        with disk_errors():
            file = tempfile.TemporaryFile(dir=private_folder(self.folder))  # noqa: SIM115
        try:
            yield Spool(file)
        finally:
            with suppress(OSError):  # On a full disk, closing fails as the last write did.
                file.close()

    async def check_room(self, owner: str, size: int) -> None:
        await self.db.read(lambda tx: check_room(tx, owner, size, self.limits))

    async def announce(self, name: str, created_at: int) -> None:
        """Call it before writing a group of bytes. They are removed in a day unless a row claims them."""
        row = due_row(created_at + DRAFT_SECONDS, name)
        await self.db.write(lambda tx: tx.put(row, 0), row)

    async def draft(self, file: StoredFile, content: Spool) -> None:
        """Stores the bytes of a file that `add_file` will list."""
        await self.announce(file.id, file.created_at)
        await self.blobs.put(content_of(file.id), content.file)

    async def add(self, owner: str, file: StoredFile, content: Spool) -> None:
        def commit(tx: Transaction) -> None:
            check_room(tx, owner, file.size, self.limits)
            add_file(tx, owner, file)

        await self.draft(file, content)
        try:
            await self.db.write(commit, row_of(STORAGE, owner))
        except StoreError:
            raise  # The row may have been written.
        except ProxyError:
            await self.blobs.delete(file.id)
            raise

    async def find(self, owner: str, file_id: str) -> StoredFile | None:
        def read(tx: Transaction) -> StoredFile | None:
            row = tx.get(row_of(FILE, owner, file_id))
            return file if row and _is_live(file := StoredFile(**row), tx.now) else None

        return await self.db.read(read) if is_id(file_id) else None

    async def page(
        self, owner: str, paging: Paging, keep: Callable[[StoredFile], bool]
    ) -> tuple[list[StoredFile], bool]:
        def read(tx: Transaction) -> tuple[list[StoredFile], bool]:
            def is_listed(file: StoredFile) -> bool:
                return _is_live(file, tx.now) and file.purpose != MESSAGE_RESULTS and keep(file)

            return read_page(tx, row_of(FILE, owner), paging, StoredFile, is_listed)

        return await self.db.read(read)

    async def delete(self, owner: str, file_id: str) -> None:
        await self.db.write(lambda tx: drop_file(tx, owner, file_id), row_of(STORAGE, owner))
        await self.discard(file_id)

    async def discard(self, name: str, due: float = 0) -> None:
        """Removes a group of bytes, and then the row that says it must go."""
        await self.blobs.delete(name)
        await self.db.write(lambda tx: tx.delete([due_row(due, name)]), due_row(due, name))
