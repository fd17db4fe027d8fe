import json
import os
from datetime import datetime, timedelta
from pathlib import PurePosixPath

import pytest
import structlog

from oci_proxy.telemetry.logs import LogWriter, _json_line, _readable


def test_a_line_has_its_level_and_a_utc_time_and_takes_any_value():
    line = json.loads(_json_line(None, "warning", {"event": "seen", "path": PurePosixPath("/a")}))
    stamp = line.pop("timestamp")
    assert stamp.endswith("Z") and datetime.fromisoformat(stamp).utcoffset() == timedelta(0)
    assert line == {"event": "seen", "level": "warning", "path": "PurePosixPath('/a')"}


def test_an_unread_pipe_holds_nobody_up_and_the_lines_it_costs_are_counted():
    reading, writing = os.pipe()
    writer = LogWriter(writing, max_backlog=5)
    with open(reading, "rb") as pipe, open(writing, "wb"):
        writer.info(b"x" * 4_000_000)
        pipe.read(1)  # The thread is inside its write, which the pipe cannot hold.
        for number in range(8):
            writer.info(str(number))
        pipe.readline()
        assert [int(pipe.readline()) for _ in range(5)] == [0, 1, 2, 3, 4]
        writer.info("last")
        writer.close()
        assert json.loads(pipe.readline()) == {"event": "log_lines_dropped", "level": "warning", "count": 3}
        assert pipe.readline() == b"last\n"


@pytest.mark.parametrize("processors", [[_json_line], [_readable, structlog.dev.ConsoleRenderer(colors=False)]])
@pytest.mark.parametrize("is_passed", [False, True])
def test_a_crash_is_logged_with_its_place_but_not_its_text_or_variables(processors, is_passed):
    log = structlog.wrap_logger(structlog.ReturnLogger(), processors, structlog.make_filtering_bound_logger(0))
    prompt = "walrus"
    try:
        raise KeyError(prompt)
    except KeyError as error:
        line = str(log.error("crashed", exc_info=error) if is_passed else log.exception("crashed"))
    assert "KeyError" in line and "test_logs.py" in line and prompt not in line
