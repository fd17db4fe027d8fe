"""Our request signer beside the SDK's."""

import pytest
from oci.auth.signers import SecurityTokenSigner

from oci_proxy.upstream.sending import Request
from oci_proxy.upstream.signers import RsaSigner


@pytest.mark.parametrize(("method", "body"), [("GET", None), ("DELETE", None), ("POST", None), ("POST", b"\xff{}")])
def test_a_signature_is_the_same_as_the_sdks(identity, method, body):
    def signed_by(signer):
        headers = {"host": "h:1", "date": "Fri, 25 Dec 2026 15:00:00 GMT", "content-type": "multipart/mixed; b=1"}
        headers["content-length"] = str(len(body or b""))
        signer(Request(method, "https://h:1/v1/a?b=c%20d", "/v1/a?b=c%20d", headers, body))
        return headers

    ours = signed_by(RsaSigner("ST$token", identity.private_key))
    assert ours == signed_by(SecurityTokenSigner("token", identity.private_key))
