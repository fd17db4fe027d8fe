"""The second promise: a state file that the release wrote opens whole, and gives the answers that it gave then."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from oci_proxy.emulator import Emulator
from tests.release.public import HERE, Program

EXPECTED = json.loads((HERE / "format-1/expected.json").read_text())
ALICE, BOB = EXPECTED["keys"]["alice"], EXPECTED["keys"]["bob"]
DAY_AFTER_WRITING = datetime(2026, 12, 26, 12, tzinfo=UTC).timestamp()


async def test_format_1_gives_its_recorded_answers(tmp_path, identity):
    shutil.copytree(HERE / "format-1", tmp_path, dirs_exist_ok=True)
    program, config = Program(tmp_path, DAY_AFTER_WRITING), tmp_path / "config.yaml"
    async with Emulator(identity=identity) as oci:
        config.write_text(config.read_text().replace("http://127.0.0.1:18331", oci.url))
        async with program.serving() as proxy:
            for report in (EXPECTED["usage"], EXPECTED["usage_by_hour"]):
                assert program.usage(*report["flags"]) == report["rows"]

            for response in EXPECTED["responses"]:
                path = f"/v1/responses/{response['id']}"
                assert await proxy.ok("GET", path, ALICE) == response["get"]
                items = await proxy.ok("GET", f"{path}/input_items?{EXPECTED['input_items_query']}", ALICE)
                assert items == response["input_items"]
                status, _, _ = await proxy.call("GET", path, BOB)
                assert status == 404

            limit, spent = EXPECTED["budget"]["limit"], EXPECTED["budget"]["spent"]
            left = (limit["tokens"] - spent["tokens"], limit["cost"] - spent["cost"])
            assert await proxy.budget_left(ALICE) == pytest.approx(left)

            turn = {"model": "xai.grok-4.3", "input": "Go on.", "previous_response_id": EXPECTED["response_ids"][-1]}
            await proxy.ok("POST", "/v1/responses", ALICE, turn)
            sent = json.dumps(json.loads(oci.requests[-1].body), ensure_ascii=False)
            for text in ("Use get_weather for Zürich.", "call_16264332", "snow", "Grüße, 你好!", "Go on."):
                assert text in sent
