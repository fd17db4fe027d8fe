"""Items as a client reads them back: each with an id and in full form, a page at a time."""

from collections.abc import Mapping

from oci_proxy.apis import pages
from oci_proxy.apis.fields import integer_in_text, invalid, one_of
from oci_proxy.core.conversation import Json

_PAGE_SIZE, _MAX_PAGE_SIZE = 20, 100


def with_ids(items: list[Json], response_id: str) -> list[Json]:
    """The items, each with a unique id that a reference or a page's `after` can name."""
    named: dict[str, Json] = {}
    for index, item in enumerate(items):
        item_id = item.get("id")
        if not item_id or type(item_id) is not str or item_id in named:
            item_id = f"item_{response_id.removeprefix('resp_')}_{index}"
        named[item_id] = item | {"id": item_id}
    return list(named.values())


class ItemPage:
    """One page of a response's input items. It is chosen by their ids, so that the others need not be loaded."""

    def __init__(self, response_id: str, query: Mapping[str, str]) -> None:
        self._response_id = response_id
        self._query = query
        self._has_more = False

    def choose(self, items: list[Json]) -> list[Json]:
        listed = {item["id"]: item for item in with_ids(items, f"{self._response_id}_listed")}
        ids, self._has_more = page_of(list(listed), self._query)
        return [listed[item_id] for item_id in ids]

    def body(self, chosen: list[Json]) -> Json:
        return list_body(chosen, self._has_more)


def page_of(ids: list[str], query: Mapping[str, str]) -> tuple[list[str], bool]:
    """The ids that the query asks for, out of all of them from the oldest, and whether more follow."""
    limit = integer_in_text(query, "limit", 1, _MAX_PAGE_SIZE) or _PAGE_SIZE
    if one_of(dict(query), "order", ("asc", "desc")) != "asc":
        ids = ids[::-1]
    if after := query.get("after"):
        if after not in ids:
            raise invalid("after", "is not the id of one of the items")
        ids = ids[ids.index(after) + 1 :]
    return ids[:limit], len(ids) > limit


def list_body(items: list[Json], has_more: bool) -> Json:
    body = pages.list_body([full_form(item) for item in items], has_more)
    return body if items else body | {"first_id": "", "last_id": ""}  # This API allows no null here.


def full_form(item: Json) -> Json:
    item = item | {"type": item.get("type") or "message", "status": item.get("status") or "completed"}
    if item["type"] == "message":
        content = item.get("content") or []
        parts = [{"text": content}] if type(content) is str else content
        item["content"] = [_full_part(part, item["role"]) for part in parts]
    return item


def _full_part(part: Json, role: str) -> Json:
    if part.get("type") == "input_image":
        return part | {"detail": part.get("detail") or "auto"}
    if part.get("type") not in (None, "text", "input_text", "output_text"):
        return part
    if role == "assistant":
        return {"annotations": [], "logprobs": []} | part | {"type": "output_text"}
    return part | {"type": "input_text"}
