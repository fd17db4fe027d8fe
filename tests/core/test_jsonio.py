"""The depth check finds a document's values through the garbage collector, which must list every one."""

import orjson
import pytest

from oci_proxy.core.errors import BadRequest
from oci_proxy.core.jsonio import parse_request


@pytest.mark.parametrize("width", [1, 8, 9, 100])
@pytest.mark.parametrize("innermost", [[], {}])
def test_values_and_depth_are_counted_exactly(width, innermost):
    scalars = {f"k{number}": number for number in range(width)}
    body = orjson.dumps({**scalars, "more": [scalars, "text", None, {"deepest": innermost}]})
    assert parse_request(body, 4)[1] == 2 * width + 6
    with pytest.raises(BadRequest, match="more than 3 levels"):
        parse_request(body, 3)
