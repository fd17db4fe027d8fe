"""Replies that no cache may keep."""

from aiohttp import web

from oci_proxy.core.conversation import Json
from oci_proxy.server.replies import json_response

NO_STORE = {"Cache-Control": "no-store"}


def private(body: Json) -> web.Response:
    response = json_response(body)
    response.headers.update(NO_STORE)
    return response
