"""How a route is declared."""

from dataclasses import dataclass
from typing import Literal

from aiohttp.typedefs import Handler

Access = Literal["open", "key", "admin"]
ADMIN_API = "/admin/v1/"


@dataclass(frozen=True, slots=True)
class Route:
    """One method and path, with its handler and who may call it."""

    method: str
    path: str
    handler: Handler
    api: str  # its label in logs and metrics
    access: Access = "key"
    metered: bool = False  # it calls OCI, so even a refused request counts in the ledger
    prefixed: bool = True  # it answers under each of `prefixes`
