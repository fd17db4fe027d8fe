import pytest

from oci_proxy.core.conversation import Conversation
from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.fitting.learning import learn
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.settings import Profile


@pytest.mark.parametrize(
    "phrase", ["at most", "no more than", "up to", "<=", "less than or equal to", "maximum of", "between 1 and"]
)
def test_an_output_limit_is_learned_however_it_is_worded(phrase):
    error = UpstreamError(400, f"max_tokens must be {phrase} 2,048", Fault.REQUEST)
    request = Conversation([], options={"max_tokens": 4000})
    assert learn(error, request, CHAT_FORMATS["generic"], Profile()).max_output == 2048
