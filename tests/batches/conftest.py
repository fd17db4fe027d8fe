import pytest


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture
def stored(tmp_path):
    """Gives the files that are on the disk."""
    return lambda: [path for path in (tmp_path / "files").rglob("*") if path.is_file()]
