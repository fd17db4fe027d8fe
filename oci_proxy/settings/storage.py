"""Where uploaded files are kept, and how batches run."""

from pathlib import Path
from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator, model_validator

from oci_proxy.settings.addresses import split_url
from oci_proxy.settings.base import Section, SettingError

MIB = 1024 * 1024


class Files(Section):
    """Uploads, and the inputs and results of batches. A change of their place needs a restart."""

    folder: Path | None = None
    """Where they are kept, or with a bucket, where they wait while they arrive. Default: `files` beside the state."""
    bucket: str | None = None
    """An S3-compatible bucket to keep them in, for several machines. It needs the `s3` extra."""
    endpoint: str | None = None
    """The URL of the bucket's service."""
    region: str = "us-east-1"
    """The region that calls to it are signed for."""
    access_key_id: str | None = None
    """With `secret_access_key`, the only credentials that are tried."""
    secret_access_key: SecretStr | None = None
    """In OCI, a customer secret key."""
    max_bytes: PositiveInt = 512 * MIB
    """Max size of one upload."""
    max_bytes_per_key: PositiveInt = 10 * 1024 * MIB
    """Max size of a key's files and open batches together."""
    max_per_key: PositiveInt = 10_000
    """Max number of a key's files and open batches together."""

    @field_validator("endpoint")
    @classmethod
    def _is_a_url(cls, endpoint: str | None) -> str | None:
        return endpoint and split_url(endpoint, ("https", "http")).geturl().rstrip("/")

    @model_validator(mode="after")
    def _bucket_is_complete(self) -> Self:
        needed = ("bucket", "endpoint", "access_key_id", "secret_access_key")
        missing = [name for name in needed if not getattr(self, name)]
        if missing and len(missing) < len(needed):
            raise SettingError(f"is needed for a bucket. Set all of {', '.join(needed)}", missing[0])
        return self


class Batches(Section):
    """Batches, which run at low priority."""

    lines_at_once: int = Field(32, ge=1, le=1024)
    """Lines of one batch that a worker runs at a time."""
    retention_days: PositiveFloat = Field(30, le=3650)
    """How long an ended batch and its results are kept."""
