"""What happens around every handler: checking the key, and turning a failure into a reply."""

import asyncio
from collections.abc import Iterable, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.bodies import LARGE_BYTES
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.pipeline import settle
from oci_proxy.gateway.record import CLIENT_LEFT, RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.server.access import authenticate, cors_headers, is_preflight
from oci_proxy.server.context import CALLER, RECORD
from oci_proxy.server.large_replies import send_whole
from oci_proxy.server.paths import missing_route
from oci_proxy.server.replies import error_response, reply_headers
from oci_proxy.server.route import Route
from oci_proxy.settings import Settings


def request_middleware(gateway: Gateway, routes: Mapping[web.AbstractRoute, Route]) -> Middleware:
    @web.middleware
    async def handle(request: web.Request, handler: Handler) -> web.StreamResponse:
        matched = request.match_info.route
        route = routes.get(matched)  # access follows the matched route, never the path's text
        record = request[RECORD] = RequestRecord(route.api, route.metered) if route else RequestRecord("other", False)
        pattern = matched.resource.canonical if matched.resource else None
        caller = request[CALLER] = Caller(None, request.headers, request.method, pattern)
        settings = gateway.settings
        try:
            if settings.cors_origins:
                record.headers |= cors_headers(request, settings)
            if is_preflight(request):
                response: web.StreamResponse = web.Response(status=204)
            else:
                await authenticate(request, gateway, route.access if route else "key", caller, record)
                response = await handler(request)
        except asyncio.CancelledError:
            record.status = CLIENT_LEFT
            raise
        except ConnectionError:
            record.status = CLIENT_LEFT
            return web.Response(status=CLIENT_LEFT)
        except Exception as failure:
            error = record.fail(
                _explained(request, settings, routes.values(), failure),
                expose_internals=settings.expose_internal_errors,
            )
            response = error_response(request, error)
        else:
            if not record.is_settled:
                record.status = response.status
        finally:
            if not record.is_settled:
                settle(gateway, caller, record)
        if not response.prepared:
            response.headers.update(reply_headers(record))
            if type(response) is web.Response and (response.content_length or 0) > LARGE_BYTES:
                return await send_whole(request, response)
        return response

    return handle


def _explained(request: web.Request, settings: Settings, routes: Iterable[Route], failure: Exception) -> Exception:
    """Puts the router's own refusals in words that help."""
    if isinstance(failure, web.HTTPMethodNotAllowed):
        allowed = ", ".join(sorted(failure.allowed_methods))
        return ProxyError(405, f"This route takes {allowed}.", code="method_not_allowed", headers={"Allow": allowed})
    if isinstance(failure, web.HTTPNotFound):
        return missing_route(request.method, request.raw_path.partition("?")[0], settings.prefixes, routes)
    return failure
