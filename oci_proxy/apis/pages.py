"""One page of a list, in OpenAI's shape or in Anthropic's."""

from oci_proxy.core.conversation import Json


def list_body(items: list[Json], has_more: bool, *, is_anthropic: bool = False) -> Json:
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    body = {"data": items, "first_id": first, "last_id": last, "has_more": has_more}
    return body | ({"next_page": last if has_more else None} if is_anthropic else {"object": "list"})
