"""The guard must be able to fail, and must say why. Nothing here judges speed."""

import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from click.testing import CliRunner

from benchmarks import released
from benchmarks.overhead import __main__ as command
from benchmarks.overhead.guard import GUARD_WORKLOADS, measure_guard
from benchmarks.overhead.overrides import BadOverride, apply_overrides, parse_override
from benchmarks.overhead.results import Results, median_interval
from benchmarks.overhead.rig import open_rig
from benchmarks.overhead.subjects import SUBJECTS, with_overrides
from benchmarks.overhead.targets import GUARD_TARGETS, judge


def results_with(transport, ratios):
    sides = {transport: [{"cpu": ratio} for ratio in ratios], f"released-{transport}": [{"cpu": 1}] * len(ratios)}
    return Results("2026-01-01", "a machine", 3, dict.fromkeys(sides, "1"), {}, dict.fromkeys(GUARD_WORKLOADS, sides))


def outcomes(results):
    return [verdict.outcome for verdict in judge(results) if verdict.target in GUARD_TARGETS.values()]


@pytest.mark.parametrize(
    ("transport", "ratios", "outcome"),
    [
        ("asyncio", [0.98] * 8 + [3], "met"),
        ("asyncio", [0.99] * 2 + [1.02] * 7, "MISSED"),
        ("asyncio", [0.99] + [1.02] * 8, "MISSED"),
        ("asyncio", [0.5] * 4 + [1.04] * 5, "MISSED"),
        ("thread", [1.09] * 9, "met"),
        ("thread", [1.11] * 9, "MISSED"),
    ],
)
def test_the_verdict_and_the_exit_code(transport, ratios, outcome, monkeypatch, tmp_path):
    results = results_with(transport, ratios)
    assert outcomes(results) == [outcome] * 4
    monkeypatch.setattr(command, "FOLDER", tmp_path)
    monkeypatch.setattr(command, "_run", lambda *_: results)
    run = CliRunner().invoke(command.main, ["--check", "--workloads", "guard"], catch_exceptions=False)
    assert run.exit_code == (outcome == "MISSED")
    assert run.output.count(f"| {outcome} ") == 4


@pytest.mark.parametrize(("count", "expected"), [(1, (1, 1)), (8, (1, 8)), (9, (2, 8)), (20, (6, 15))])
def test_the_interval_is_that_of_the_sign_test(count, expected):
    assert median_interval(list(range(count, 0, -1))) == expected


async def test_extra_settings_reach_the_working_trees_subjects_alone(tmp_path):
    overrides = [parse_override(text) for text in ("api_keys.0.max_concurrent=7", "retries.attempts = 0")]
    configs = []
    async with open_rig() as rig:
        for name in ("thread", "released-thread"):
            with_overrides(name, overrides).launch(rig, tmp_path, 1)
            configs.append(yaml.safe_load((tmp_path / "config.yaml").read_text()))
    today, release = configs
    assert (today["api_keys"][0].pop("max_concurrent"), today.pop("retries")) == (7, {"attempts": 0})
    # The release has no teams, so there the member's key has its team's limits itself.
    [team], member = today.pop("teams"), today["api_keys"][-1]
    assert member.pop("team") == team.pop("name")
    member |= team
    assert today == release


@pytest.mark.parametrize("text", ["api_keys.1.name=a", "api_keys.name=a", "port.number=1"])
def test_a_path_that_leads_nowhere_is_named(text):
    with pytest.raises(BadOverride, match=text.partition("=")[0]):
        apply_overrides({"api_keys": [{}], "port": 1}, [parse_override(text)])


@pytest.mark.skipif(sys.platform != "linux", reason="reads CPU time from Linux")
async def test_a_release_that_does_not_start_is_a_miss(tmp_path):
    broken = replace(SUBJECTS["released-thread"], launch=lambda *_: (["false"], {}))
    subjects = {"thread": SUBJECTS["passthrough"], "released-thread": broken}
    results = Results("2026-01-01", "a machine", 3, dict.fromkeys(subjects, "1"))
    async with open_rig() as rig:
        await measure_guard(results, subjects, rig, 9, 60, tmp_path)
    assert outcomes(results) == ["MISSED"] * 4
    assert "released-thread.log" in results.failure("guard-small", "thread")


def test_a_clone_without_the_release_is_told_how_to_get_it(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    with pytest.raises(released.InstallError, match=r"f9f7fac is not in this clone.*git fetch --unshallow"):
        released.install(tmp_path, tmp_path / "environment")
    assert not (tmp_path / "environment").exists()
