"""The handlers. Each module has a `ROUTES` tuple."""

from oci_proxy.server import console
from oci_proxy.server.routes import health, inference, metrics, models, responses, token_counts

ROUTES = (
    *health.ROUTES,
    *models.ROUTES,
    *inference.ROUTES,
    *token_counts.ROUTES,
    *responses.ROUTES,
    *metrics.ROUTES,
    *console.ROUTES,
)
