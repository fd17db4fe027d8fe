"""The person on whose behalf a key makes a request."""

from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.settings.money import EndUsers

MAX_USER_LENGTH = 128


def end_user_of(end_users: EndUsers, caller: Caller, record: RequestRecord) -> str:
    """The name under which the request's end user is stored. It is empty if there is none, or none are recorded."""
    user = (end_users.header and caller.headers.get(end_users.header)) or record.end_user
    if not (user and end_users.max_per_key):
        return ""
    return user.strip()[:MAX_USER_LENGTH].encode(errors="replace").decode()
