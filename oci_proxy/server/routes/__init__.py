"""The handlers. Each module has a `ROUTES` tuple."""

from oci_proxy.server import console
from oci_proxy.server.admin import api, own, sign_in
from oci_proxy.server.routes import (
    audio,
    batches,
    codex_search,
    conversations,
    files,
    health,
    inference,
    metrics,
    models,
    responses,
    sockets,
    token_counts,
)

ROUTES = (
    *health.ROUTES,
    *models.ROUTES,
    *inference.ROUTES,
    *audio.ROUTES,
    *token_counts.ROUTES,
    *responses.ROUTES,
    *codex_search.ROUTES,
    *sockets.ROUTES,
    *conversations.ROUTES,
    *files.ROUTES,
    *batches.ROUTES,
    *metrics.ROUTES,
    *console.ROUTES,
    *api.ROUTES,
    *own.ROUTES,
    *sign_in.ROUTES,
)
