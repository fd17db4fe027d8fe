"""The signature of a thinking block, which carries the reasoning that a client asked not to be shown."""

import base64

PLAIN = "oci-proxy"  # Clients drop a thinking block that has no signature.
_CARRIER = f"{PLAIN}:"


def carrying(reasoning: str) -> str:
    return _CARRIER + base64.b64encode(reasoning.encode()).decode()


def reasoning_in(signature: object) -> str:
    """Empty if the signature is another provider's, or is damaged."""
    if type(signature) is not str or not signature.startswith(_CARRIER):
        return ""
    try:
        return base64.b64decode(signature.removeprefix(_CARRIER)).decode()
    except ValueError:
        return ""
