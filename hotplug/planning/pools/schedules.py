"""When a schedule is in force.

Its start follows the wall clock of its zone, as in Debian's cron: a time that a change of the clocks skips
comes with that change, and one that is repeated comes once. Its duration is time elapsed.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from hotplug.model.pool import PoolSpec, Schedule

_MOST_JOINED = 200
_FIELDS = 'Write five fields, such as "0 7 * * 1-5" for 7:00 from Monday to Friday.'


@dataclass(frozen=True, slots=True)
class Window:
    """Runs that touch or overlap are one."""

    start: float
    end: float


def window_at(schedule: Schedule, now: float) -> Window | str:
    """The one that is in force, or else the next. For a schedule that has none, what is wrong with it."""
    # Starts fall on whole minutes, so the answer holds for a minute.
    return _first_after(schedule, (now - schedule.duration) // 60 * 60)


def in_force(schedule: Schedule, now: float) -> bool:
    window = window_at(schedule, now)
    return isinstance(window, Window) and window.start <= now


def schedule_problems(spec: PoolSpec, now: float) -> list[str]:
    found = (window_at(each, now) for each in spec.schedules)
    return [f"spec.schedules[{index}].{each}" for index, each in enumerate(found) if isinstance(each, str)]


@functools.lru_cache(maxsize=4096)
def _first_after(schedule: Schedule, moment: float) -> Window | str:
    try:
        zone = ZoneInfo(schedule.time_zone)
    except (KeyError, OSError, ValueError):
        return f'timeZone: "{schedule.time_zone}" is not known. Write an IANA name, such as Europe/Berlin.'
    if len(schedule.cron.split()) != 5:
        return f"cron: wrong number of fields. {_FIELDS}"
    starts = _starts(schedule.cron, zone, moment)
    try:
        first = next(starts)
    except CronSimError as error:
        return f"cron: {str(error).lower()}. {_FIELDS}"
    except StopIteration:
        return "cron: there is no such day. Choose another."
    end = first + schedule.duration
    for start in islice(starts, _MOST_JOINED):
        if start > end:
            break
        end = start + schedule.duration
    return Window(first, end)


def _starts(cron: str, zone: ZoneInfo, after: float) -> Iterator[float]:
    # From within a repeated hour, the library may give a time of its first pass.
    starts = (each.timestamp() for each in CronSim(cron, datetime.fromtimestamp(after, zone)))
    yield from (each for each in starts if each > after)


def local_time(schedule: Schedule, moment: float) -> str:
    return datetime.fromtimestamp(moment, ZoneInfo(schedule.time_zone)).strftime("%a %Y-%m-%d %H:%M %Z")
