import json
import random
import statistics

import pytest

from oci_proxy.loadtest.client import ChatReply
from oci_proxy.loadtest.outputs import save
from oci_proxy.loadtest.plots import Series, plot
from oci_proxy.loadtest.runner import Measurement, Run, _time_per_token
from oci_proxy.loadtest.summary import percentile, summarise


def record(number, started, latency, error=None):
    return Measurement(
        number, started, latency, latency / 2, 0.01, 5, 10, False, "stop", error, error, [], "q", "a", ""
    )


def test_percentiles_agree_with_the_standard_library():
    chance = random.Random(1)
    values = sorted(chance.random() for _ in range(37))
    expected = statistics.quantiles(values, n=100, method="inclusive")
    assert [percentile(values, percent) for percent in range(1, 100)] == pytest.approx(expected)
    assert percentile([3], 99) == 3


def test_failures_take_time_but_stay_out_of_the_timings():
    summary = summarise(Run("m", [record(1, 0, 1), record(2, 1, 3), record(3, 4.9, 0.1, "http_429")]))
    assert (summary["latency"]["min"], summary["latency"]["p50"], summary["time_to_first_token"]["max"]) == (1, 2, 1.5)
    assert (summary["duration"], summary["requests_per_second"], summary["output_tokens_per_second"]) == (5, 0.4, 4)
    assert summary["errors"] == {"http_429": {"count": 1, "example": "http_429"}}


@pytest.mark.parametrize(("first", "expected"), [("content", 0.5), ("reasoning_content", 0.1)])
def test_time_per_token_counts_only_the_tokens_that_were_streamed(first, expected):
    reply = ChatReply()
    for now, delta in [(1, {"role": "assistant", "content": ""}), (2, {first: "a"}), (3, {"content": "b c"}), (9, {})]:
        reply.absorb(json.dumps({"choices": [{"delta": delta}]}).encode(), now)
    reply.absorb(b'{"usage": {"completion_tokens": 11, "completion_tokens_details": {"reasoning_tokens": 8}}}', 10)
    assert reply.first_piece == 2
    assert _time_per_token(reply, reply.output_tokens) == pytest.approx(expected)


def test_a_large_plot_stays_small_and_keeps_its_outlier():
    points = [(x, 1000 if x == 12_345 else 0) for x in range(50_000)]
    svg = plot("t", "x", "y", [Series("m", 0, points, "dots")])
    assert len(svg) < 20_000
    assert svg.count(" 12.0h0") == 1


def test_a_file_that_appeared_during_the_run_is_kept_and_so_are_the_results(tmp_path):
    (tmp_path / "r.json").write_text("theirs")
    place = save(tmp_path / "r.json", "ours", force=False)
    assert ((tmp_path / "r.json").read_text(), place.read_text(), place.parent) == ("theirs", "ours", tmp_path)


def test_results_outlive_their_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert save(tmp_path / "gone/r.json", "ours", force=False).read_text() == "ours"
