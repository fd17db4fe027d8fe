"""The benchmark's own checks must be able to fail. Nothing here judges speed."""

import sys
from dataclasses import replace
from xml.etree import ElementTree

import orjson
import pytest

from benchmarks.manual import write_figures
from benchmarks.overhead import chart, payloads, report
from benchmarks.overhead.client import Call, SubjectFailed, check_stream
from benchmarks.overhead.load import Target
from benchmarks.overhead.process import Process
from benchmarks.overhead.results import Results
from benchmarks.overhead.rig import open_rig
from benchmarks.overhead.schedule import run_workload
from benchmarks.overhead.subjects import SUBJECTS
from benchmarks.overhead.targets import judge
from benchmarks.overhead.upstream import reply_prefix
from benchmarks.overhead.workloads import WORKLOADS

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads CPU time and memory from Linux")


def test_the_agent_request_has_200_messages_in_400_kb():
    body = b"".join(payloads.agent("m").parts(1))
    assert len(orjson.loads(body)["messages"]) == 200
    assert 390_000 < len(body) < 430_000


def streamed(*texts, ending=(b'{"choices":[{"delta":{},"finish_reason":"stop"}]}', b"[DONE]")):
    events = [orjson.dumps({"choices": [{"delta": {"content": f"{text}~"}}]}) for text in texts] + list(ending)
    chunks = [b"%x\r\ndata: %b\n\n\r\n" % (len(event) + 8, event) for event in events]
    reads = [(second * 10**9, bytes([byte])) for second, chunk in enumerate(chunks, 1) for byte in chunk]
    return Call(7, 0, b"HTTP/1.1 200 OK", reads)


def test_lag_is_arrival_less_the_stamp():
    assert check_stream(streamed(reply_prefix(7, True), "0:1500000000", "1:0"), True, 2) == (1, [0.5, 3])


@pytest.mark.parametrize(
    "call",
    [
        streamed(reply_prefix(8, True), "0:0", "1:0"),
        streamed(reply_prefix(7, False), "0:0", "1:0"),
        streamed(reply_prefix(7, True), "0:0"),
        streamed(reply_prefix(7, True), "1:0", "0:0"),
        streamed(reply_prefix(7, True), "0:0", "1:0", ending=[b"[DONE]"]),
        streamed(reply_prefix(7, True), "0:0", "1:0", ending=[b'{"error":{}}']),
    ],
    ids=["another's", "unsigned", "short", "out of order", "no finish", "error"],
)
def test_a_wrong_stream_does_not_count(call):
    with pytest.raises(SubjectFailed):
        check_stream(call, True, 2)


async def test_a_lost_message_or_an_untranslated_reply_does_not_count():
    async with open_rig() as rig:
        direct, whole = Target(rig.plain_port, "/", "key", "m", translates=False), payloads.agent("m")
        with rig.load.scope():
            assert await rig.load.requests(direct, whole) == 1
            with pytest.raises(SubjectFailed, match="wrong reply"):
                await rig.load.requests(replace(direct, translates=True), whole)
            with pytest.RaisesGroup(pytest.RaisesExc(SubjectFailed, match="lost on the way")):
                await rig.load.requests(direct, replace(whole, after=whole.after.replace(payloads.MARK, b"", 1)))


@linux_only
@pytest.mark.parametrize("subject", ["thread", "asyncio", "passthrough"])
async def test_a_subject_is_measured_and_stopped_when_late(subject, tmp_path):
    async with open_rig() as rig:
        process = Process(SUBJECTS[subject], rig, tmp_path / "log")
        try:
            figures = await run_workload(process, WORKLOADS["bursts"], 60)
            assert isinstance(figures, dict), process.log.read_text()
            assert figures["cpu"] > 0 and figures["lag_p99"] >= figures["lag_p50"] > 0
            assert await run_workload(process, WORKLOADS["small"], 0.01) == "not done after 0.01 s"
            assert not process.running
        finally:
            process.stop()


@pytest.fixture
def results():
    def rounds(*values):
        return [{"cpu": value, "signature": 1, "lag_p50": 1, "lag_p99": 2} for value in values]

    cpu = {"thread": rounds(2, 4, 9), "asyncio": rounds(2, 4, 6), "passthrough": rounds(1, 2, 3)}
    figures = {"streams-50": cpu | {"litellm": rounds(14, 28, 42)}, "small": cpu}
    failures = {"streams-400": {"thread": "it exited"}, "agent": {"litellm": "late"}}
    return Results("2026-01-01", "a machine", 3, dict.fromkeys([*cpu, "litellm"], "1"), {}, figures, failures)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("CPU per event at 50", [("2x (2–3)", "met"), ("2x (2–2)", "MISSED")]),
        ("CPU per small request, over the pass", [("1.33x (1–2.25)", "met"), ("1.33x (1–1.5)", "met")]),
        ("LiteLLM's CPU per 400 KB", [("", "not measured")] * 2),
        ("p99 event lag", [("failed", "MISSED"), ("", "not measured")]),
    ],
)
def test_targets_are_judged_on_ratios_within_rounds(results, target, expected):
    assert [(each.measured, each.outcome) for each in judge(results) if each.target.startswith(target)] == expected


def test_only_the_generated_block_is_rewritten(results, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- some figures -->\nstale\n<!-- end of some figures -->\nAfter\n")
    write_figures(page, "some", report.for_manual(results, "chart.svg"))
    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("<!-- end of some figures -->\nAfter\n")
    assert "stale" not in text and "a machine" in text and "did not finish" in text
    assert "MISSED" in report.render(results) and "MISSED" not in text and "Target" not in text
    assert "LiteLLM" in "".join(ElementTree.fromstring(chart.draw(results)).itertext())
