"""Bytes in an S3-compatible bucket, through obstore."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import IO

from obstore.exceptions import BaseError
from obstore.store import S3Store

from oci_proxy.settings.storage import Files
from oci_proxy.state.blobs import PIECE_BYTES
from oci_proxy.state.executor import Health
from oci_proxy.state.store import StoreError

PREFIX = "oci-proxy"
UPLOAD_PART_BYTES = 8 * 1024 * 1024
PARTS_AT_ONCE = 2


class BucketBlobs:
    """`Blobs` that several machines share."""

    def __init__(self, settings: Files) -> None:
        assert settings.endpoint and settings.access_key_id and settings.secret_access_key
        self._place = f"{settings.endpoint}/{settings.bucket}"
        self._health = Health("bucket")
        self._store = S3Store(
            settings.bucket,
            prefix=PREFIX,
            endpoint=settings.endpoint,
            region=settings.region,
            access_key_id=settings.access_key_id,
            secret_access_key=settings.secret_access_key.get_secret_value(),
            virtual_hosted_style_request=False,
            # A download lasts as long as its client takes to read it.
            client_options={"allow_http": settings.endpoint.startswith("http:"), "timeout": timedelta(minutes=10)},
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
        )

    async def put(self, name: str, content: IO[bytes]) -> None:
        content.seek(0)
        with self._errors():
            await self._store.put_async(name, content, chunk_size=UPLOAD_PART_BYTES, max_concurrency=PARTS_AT_ONCE)

    async def read(self, name: str) -> AsyncIterator[bytes]:
        with self._errors():
            async for piece in (await self._store.get_async(name)).stream(PIECE_BYTES):
                yield bytes(piece)

    async def delete(self, group: str) -> None:
        with self._errors():
            async for listed in self._store.list(group):
                await self._store.delete_async([one["path"] for one in listed])

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            self._health.failed(str(error).partition("\n")[0], self._place)
            raise StoreError(f"its bucket of files failed ({type(error).__name__}; files.bucket)") from error
        self._health.worked()
