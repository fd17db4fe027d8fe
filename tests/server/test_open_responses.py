"""The plain HTTP cases of the Open Responses standard. Its socket and compaction cases are in those features' tests."""

import pytest

from tests.server.test_responses import STOCK, create
from tests.support.proxy import GEMINI

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def message(role, content, **fields):
    return {"type": "message", "role": role, "content": content, **fields}


ASKED = message("user", "Nuts?")
CASES = {
    "text": {"input": [ASKED]},
    "stream": {"input": [ASKED], "stream": True},
    "system": {"input": [message("system", "Be brief."), ASKED]},
    "turns": {"input": [ASKED, message("assistant", "Nine."), ASKED]},
    "phases": {
        "input": [ASKED, *(message("assistant", "Nine.", phase=one) for one in ("commentary", "final_answer")), ASKED]
    },
    "image": {"input": [message("user", [{"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}"}])]},
    "tool": {"input": [ASKED], "tools": [STOCK]},
}


@pytest.mark.parametrize("transport", ["asyncio"])
@pytest.mark.parametrize("case", CASES)
async def test_the_case_gives_a_valid_complete_response(proxy, case):
    response = await create(proxy, model=GEMINI, **CASES[case])
    wanted = "function_call" if case == "tool" else "message"
    assert (response["status"], response["output"][-1]["type"]) == ("completed", wanted)
