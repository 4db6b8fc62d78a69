import math
import os

import pytest
import structlog
from structlog.testing import capture_logs

from hotplug.cli.logs import BackgroundWriter, LogOnce

log = structlog.get_logger()


class Time:
    now = 0


@pytest.fixture
def time():
    return Time()


@pytest.fixture
def lines(time):
    with capture_logs(processors=[LogOnce(lambda: time.now)]) as lines:
        yield lines


def test_a_line_is_repeated_only_after_five_minutes_whatever_times_it_holds(lines, time):
    for time.now in (0, 1, 299, 300, 301):
        log.warning("waiting", error=f"expired at 10:00:{time.now % 60:02}", once=True)
        log.info("skipped", once=True, repeat_after=math.inf)
    assert [line["event"] for line in lines] == ["waiting", "skipped", "waiting"]
    assert lines[1] == {"event": "skipped", "log_level": "info"}


def test_a_line_that_does_not_ask_is_always_logged(lines):
    for _ in range(20):
        log.warning("HotUnplugDetected")
    assert len(lines) == 20


def test_a_key_stands_in_for_a_text_that_counts_down(lines):
    for left in range(34, 0, -1):
        log.warning("pending", message=f"{left} containers have failed", once="ContainerUpdateFailed")
    log.warning("pending", message="paused", once="Paused")
    assert [line["message"] for line in lines] == ["34 containers have failed", "paused"]


def test_a_flood_is_cut_after_ten_lines_and_hides_no_other_warning(lines, time):
    for number in range(1100):
        log.warning("update failed", name=f"pod-{number}", once=True)
    log.warning("waiting", once=True)
    assert ["note" in line for line in lines] == [False] * 9 + [True, False]

    time.now = 300
    log.warning("update failed", name="pod-1099", once=True)
    assert lines[-1]["name"] == "pod-1099"


def test_a_stalled_reader_stalls_no_writer_and_hears_what_it_missed(lines):
    reading, writing = os.pipe()
    writer, line = BackgroundWriter(writing, backlog=5), "x" * 99_999 + "\n"  # more than a pipe holds
    with open(reading) as reader:
        for _ in range(20):
            writer.write(line)
        kept = 20 - writer._dropped
        assert [reader.readline() for _ in range(kept)] == [line] * kept
        writer.close()
    os.close(writing)
    assert (kept in (5, 6), [each["count"] for each in lines]) == (True, [20 - kept])
