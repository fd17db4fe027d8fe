"""Both routes that take a multipart form refuse the same flaws in the same words."""

import aiohttp

from oci_proxy.server.forms import MAX_FIELDS


def part(name, value=b"x", more=b""):
    return b'--cut\r\nContent-Disposition: form-data; name="%b"\r\n%b\r\n%b\r\n' % (name, more, value)


FLAWS = {
    "only once": part(b"file") * 2,
    f"more than {MAX_FIELDS} fields": part(b"note") * (MAX_FIELDS + 1),
    "holds another form": part(b"note", b"--in--", b"Content-Type: multipart/mixed; boundary=in\r\n"),
    "text in UTF-8": part(b"note", b"\xff"),
}


async def test_a_flawed_form_is_a_400_that_names_the_flaw(proxy):
    headers = {"Content-Type": "multipart/form-data; boundary=cut", "Content-Encoding": "Identity"}
    async with aiohttp.ClientSession(proxy.url, headers=headers) as http:
        for path in ("/v1/files", "/v1/audio/transcriptions"):
            for words, parts in FLAWS.items():
                async with http.post(path, data=parts + b"--cut--\r\n") as reply:
                    assert reply.status == 400
                    assert words in (await reply.json())["error"]["message"]
