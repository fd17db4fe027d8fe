import asyncio
import csv
import io
import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.cli.usage import choose_period
from oci_proxy.core.events import Usage
from oci_proxy.settings import Settings
from oci_proxy.state import Entry, State, store
from tests.state.support import PATIENT
from tests.support.valkey import valkey_server

DAY = 86400


@pytest.fixture(autouse=True)
def location(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "oci-proxy.yaml").write_text(f"state: {tmp_path}/state/state.db\n")
    return tmp_path / "state/state.db"


def record(location, *requests, moment=None, **labels):
    async def run():
        settings = Settings(state=str(location), prices={"big": {"input": 2}})
        state = State(settings, lambda: moment or time.time(), PATIENT)
        await state.start()
        for key, model, tokens in requests:
            state.settle(Entry(key, model, Usage(tokens, 5), **labels), None)
        await state.aclose()

    asyncio.run(run())


def usage(*arguments, status=0):
    result = CliRunner().invoke(main, ["usage", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rows(*arguments):
    return json.loads(usage("--format", "json", *arguments).stdout)


def test_json_periods_and_filters(location):
    record(location, ("ci", "big", 1000), ("ci", "big", 500), ("app", "small", 1))
    record(location, ("old", "big", 1), moment=time.time() - 40 * DAY)
    names = ("key", "model", "requests", "input_tokens", "output_tokens", "cost")
    assert [[row[name] for name in names] for row in rows()] == [
        ["app", "small", 1, 1, 5, None],
        ["ci", "big", 2, 1500, 10, 0.003],
    ]
    assert [row["key"] for row in rows("--period", "all", "--model", "b*")] == ["ci", "old"]
    assert [row["key"] for row in rows("--since", "6w", "--key", "old", "--key", "app")] == ["app", "old"]


def test_by_hour(location):
    record(location, ("ci", "big", 1), moment=datetime(2025, 3, 1, 23, 59, tzinfo=UTC).timestamp())
    assert rows("--by-hour", "--since", "2025-03-01", "--until", "2025-03-01")[0]["hour"] == "2025-03-01T23:00:00Z"


def test_a_month_by_team_and_day(location):
    for day, hour, team in ((1, 0, "data"), (30, 23, "data"), (30, 1, "data"), (30, 1, "=web")):
        record(location, ("ci", "big", 1), moment=datetime(2025, 11, day, hour, tzinfo=UTC).timestamp(), team=team)
    for outside in (datetime(2025, 10, 31, 23, 59, tzinfo=UTC), datetime(2025, 12, 1, tzinfo=UTC)):
        record(location, ("ci", "big", 1), moment=outside.timestamp(), team="data")
    found = rows("--period", "2025-11", "--group-by", "Team, day")
    assert [list(row.values())[:3] for row in found] == [
        ["=web", "2025-11-30", 1],
        ["data", "2025-11-01", 1],
        ["data", "2025-11-30", 2],
    ]
    assert rows("--period", "2025-11", "--group-by", "team", "--group-by", "day", "--team", "d*") == found[1:]
    assert "'=web,1," in usage("--period", "2025-11-30", "--group-by", "team", "--format", "csv").stdout


def test_unpriced_use_is_never_a_zero(location):
    record(location, ("app", "small", 1), ("ci", "small", 1), ("ci", "big", 500_000))
    result = usage("--group-by", "key", "--format", "csv")
    table = [(row["cost"], row["unpriced_calls"]) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert table == [("", "1"), ("1.000000000", "1")] and "calls that had no price: 2" in result.stderr
    lines = usage("--group-by", "key").stdout.splitlines()
    assert [line.split()[-2:] for line in lines[-3:]] == [["1", "unpriced"], ["1", "1.000000"], ["2", "1.000000"]]


def test_csv_keeps_formulas_as_text(location):
    record(location, ("=1+1", "@x", 1), (" -2", 'a,"b"\nc', 1), ("ci", "big", 1))
    table = list(csv.DictReader(io.StringIO(usage("--format", "csv").stdout)))
    assert [(row["key"], row["model"]) for row in table] == [("' -2", 'a,"b"\nc'), ("'=1+1", "'@x"), ("ci", "big")]
    assert table[2]["cost"] == "0.000002000"


def test_the_table_cuts_nothing_short_and_obeys_no_markup(location):
    model = "meta.llama-4-maverick-17b-128e-instruct-fp8"
    record(location, ("[red]ci", model, 1_234_567_890), ("app", "\x1b[2J", 10))
    text = usage().stdout
    assert "[red]ci" in text and model in text and "\x1b" not in text and text.split()[-1] == "unpriced"
    assert text.splitlines()[-1].split()[:4] == ["Total", "2", "0", "1,234,567,900"]


def test_a_missing_store_is_an_error_and_is_not_created(location):
    result = usage("--format", "json", status=1)
    assert result.stdout == "" and f"no state file at {location}" in result.stderr
    assert not location.parent.exists()
    location.parent.mkdir()
    location.touch()
    assert "no proxy has used it" in usage(status=1).stderr
    assert [(path.name, path.stat().st_size) for path in location.parent.iterdir()] == [("state.db", 0)]


def test_a_store_that_cannot_be_read_is_an_error(location, monkeypatch):
    record(location, ("ci", "big", 1))
    monkeypatch.setattr(store, "MIGRATIONS", store.MIGRATIONS * 2)
    assert "older format" in usage(status=1).stderr
    location.write_text("my notes\n" * 100)
    assert f"{location}: cannot be read: file is not a database" in usage(status=1).stderr
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write anywhere
    assert "run this as the server's user" in usage(status=1).stderr
    assert "missing.yaml" in usage("--config", "missing.yaml", status=1).stderr


def test_it_reads_a_server(monkeypatch):
    with valkey_server() as url:
        monkeypatch.setenv("OCI_PROXY_STATE", url)
        assert "no proxy has used it" in usage(status=1).stderr
        record(url)
        assert rows() == [] and usage().stdout.startswith("No usage")
        record(url, ("ci", "big", 7))
        assert rows()[0]["input_tokens"] == 7
    assert "Connection refused" in usage(status=1).stderr


@pytest.mark.parametrize(
    ("options", "start", "end"),
    [
        (("today", None, None), "2027-01-15 00:00", "2027-01-15 10:30"),
        (("yesterday", None, None), "2027-01-14 00:00", "2027-01-15 00:00"),
        (("month", None, None), "2027-01-01 00:00", "2027-01-15 10:30"),
        (("last-month", None, None), "2026-12-01 00:00", "2027-01-01 00:00"),
        (("2026-12", None, None), "2026-12-01 00:00", "2027-01-01 00:00"),
        ((" 2024-2", None, None), "2024-02-01 00:00", "2024-03-01 00:00"),
        ((None, None, None), "2026-12-16 10:30", "2027-01-15 10:30"),
        ((None, " 24H ", "2h"), "2027-01-14 10:30", "2027-01-15 08:30"),
        ((None, "2027-01-01 09:00+02:00", "2027-01-02t06:00z"), "2027-01-01 07:00", "2027-01-02 06:00"),
    ],
)
def test_periods(options, start, end):
    now = datetime(2027, 1, 15, 10, 30, tzinfo=UTC).timestamp()
    assert [f"{moment:%Y-%m-%d %H:%M}" for moment in choose_period(*options, lambda: now)] == [start, end]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--period", "2026-13"], "is not a month"),
        (["--period", "9999-12"], "is not a month"),
        (["--group-by", "team,colour"], "'colour' is not one of team,"),
        (["--since", "soon"], "is not a date"),
        (["--since", "99999999999d"], "is not a date"),
        (["--since", "1d", "--until", "2d"], "not before its end"),
        (["--since", "1d", "--period", "all"], "not both"),
    ],
)
def test_a_bad_period(arguments, words):
    assert words in usage(*arguments, status=2).stderr


@pytest.mark.parametrize("value", ["{", "[1, 2]", "7"])
def test_a_damaged_row_is_named_as_the_cause(location, value):
    record(location, ("ci", "big", 1))
    with closing(sqlite3.connect(location)) as db, db:
        db.execute("UPDATE state SET value = ? WHERE name LIKE 'usage/%'", [value])
    assert "cannot be read: it holds a damaged row (of the kind 'usage')." in usage(status=1).output


def test_a_filter_that_matches_nothing_says_so(location):
    record(location, ("ci", "big", 1), team="data")
    result = usage("--team", "Data", "--format", "json")
    assert result.stdout == "[]\n" and "matches --team" in result.stderr


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_a_report_printed_in_pages_is_the_same(location, monkeypatch, form):
    record(location, ("a", "big", 1), ('山田\u3000"b", c', "free", 10**7), ("c", "big", 3))
    text = usage("--format", form, "--until", "2099-01-01", "--since", "2020-01-01").output
    monkeypatch.setattr("oci_proxy.cli.usage.PAGE_ROWS", 1)
    assert usage("--format", form, "--until", "2099-01-01", "--since", "2020-01-01").output == text
    assert "山田\u3000" in text
