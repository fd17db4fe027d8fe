"""The Files API. A request with `anthropic-version` gets Anthropic's shape, and any other OpenAI's."""

from aiohttp import web

from oci_proxy.apis.fields import integer_in_text, invalid, one_of
from oci_proxy.apis.files import deleted_body, file_body, read_upload
from oci_proxy.apis.pages import list_body
from oci_proxy.core.bulk import MESSAGE_RESULTS, StoredFile, is_id, new_id
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.stored_media import why_missing
from oci_proxy.server.context import CALLER, GATEWAY
from oci_proxy.server.replies import json_response
from oci_proxy.server.route import Route
from oci_proxy.server.uploads import receive_form, send_file
from oci_proxy.state.files import Paging

PAGE, MAX_PAGE = 20, 10_000


def _is_anthropic(request: web.Request) -> bool:
    return "anthropic-version" in request.headers


def read_paging(request: web.Request, default_limit: int) -> Paging:
    query = request.query
    for name in ("after", "after_id", "before_id", "page"):
        if query.get(name) and not is_id(query[name]):
            raise invalid(name, "must be an id from this list")
    return Paging(
        integer_in_text(query, "limit", 1, MAX_PAGE) or default_limit,
        query.get("after") or query.get("after_id") or query.get("page"),
        query.get("before_id"),
        one_of(dict(query), "order", ("asc", "desc")) != "asc",
    )


async def upload(request: web.Request) -> web.Response:
    files, is_anthropic = request.app[GATEWAY].state.files, _is_anthropic(request)
    with files.spool() as spool:
        form = await receive_form(request, spool)
        if form.filename is None:
            raise invalid("file", "is required")
        now = files.db.clock()
        described = (new_id("file-", now), form.filename, form.media_type, spool.size, int(now))
        file = read_upload(form.fields, *described, is_anthropic=is_anthropic)
        await files.add(request[CALLER].owner, file, spool)
    return json_response(file_body(file, is_anthropic=is_anthropic))


async def list_files(request: web.Request) -> web.Response:
    is_anthropic, query = _is_anthropic(request), request.query
    ids = {one for name in ("ids", "ids[]") for listed in query.getall(name, []) for one in listed.split(",")}
    purpose = query.get("purpose")

    def is_wanted(file: StoredFile) -> bool:
        return (not purpose or file.purpose == purpose) and (not ids or file.id in ids)

    paging = read_paging(request, PAGE if is_anthropic and not ids else MAX_PAGE)
    found, has_more = await request.app[GATEWAY].state.files.page(request[CALLER].owner, paging, is_wanted)
    items = [file_body(file, is_anthropic=is_anthropic) for file in found]
    return json_response(list_body(items, has_more, is_anthropic=is_anthropic))


async def _find(request: web.Request) -> StoredFile:
    file_id = request.match_info["id"]
    file = await request.app[GATEWAY].state.files.find(request[CALLER].owner, file_id)
    if not file or file.purpose == MESSAGE_RESULTS:
        raise ProxyError(404, why_missing(file_id), code="file_not_found", param="id")
    return file


async def retrieve(request: web.Request) -> web.Response:
    return json_response(file_body(await _find(request), is_anthropic=_is_anthropic(request)))


async def download(request: web.Request) -> web.StreamResponse:
    return await send_file(request, await _find(request))


async def delete(request: web.Request) -> web.Response:
    file = await _find(request)
    await request.app[GATEWAY].state.files.delete(request[CALLER].owner, file.id)
    return json_response(deleted_body(file, is_anthropic=_is_anthropic(request)))


ROUTES = tuple(
    Route(method, base + path, handler, "files")
    for base in ("/files", "/v1/files")  # Anthropic's SDK adds /v1 to its base URL, even to one that already ends so.
    for method, path, handler in (
        ("POST", "", upload),
        ("GET", "", list_files),
        ("GET", "/{id}", retrieve),
        ("GET", "/{id}/content", download),
        ("DELETE", "/{id}", delete),
    )
)
