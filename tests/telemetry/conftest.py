import pytest


@pytest.fixture
def transport():
    """Observers see only settled exchanges, which are the same over either transport."""
    return "asyncio"
