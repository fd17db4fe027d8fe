"""Taking long strings out of a body before it is parsed never changes the result."""

import random

import pytest

from oci_proxy.core import jsonio, long_strings
from oci_proxy.core.errors import BadRequest

RUN = b"QUJD" * 6
VALUES = [b'"%b"', b'"a\\"%b"', b'"%b\\"a"', b'"%b\\n"', b'"%b\n"', b'"\\\\%b"', b'"%b\xc3\xa9"', b'{"%b":1}']
VALUES += [b'"a"%b"b"', b'["%b",{"a":[]}]', b'{"a":"%b","a":1}', b'["\\ud800","%b"]', b'["a",' + b" " * 30 + b'"%b"]']


@pytest.fixture(autouse=True)
def short_window(monkeypatch):
    monkeypatch.setattr(long_strings, "WINDOW", 8)


def outcome(parse, data):
    try:
        return parse(bytearray(data), 8)
    except BadRequest as error:
        return error.message


def test_any_body_gives_what_the_parser_alone_does():
    chance = random.Random(0)
    for _ in range(1000):
        values = [value % RUN[: chance.randint(1, 24)] for value in chance.choices(VALUES, k=chance.randint(1, 3))]
        data = b'{"x":[%b]}' % b",".join(values)
        data = data[: chance.choice([None, None, None, -3])]
        assert outcome(long_strings.parse_request, data) == outcome(lambda *args: jsonio.parse_request(*args)[0], data)


def test_the_parser_never_sees_a_long_plain_string(monkeypatch):
    seen, loads = [], jsonio.loads
    monkeypatch.setattr(jsonio, "loads", lambda data: seen.append(bytes(data)) or loads(data))
    body = long_strings.parse_request(b'{"a":"%b","b":["c","%b"]}' % (RUN, RUN * 2), 8)
    assert body == {"a": RUN.decode(), "b": ["c", RUN.decode() * 2]}
    assert len(seen) == 1 and b"QUJD" not in seen[0]
