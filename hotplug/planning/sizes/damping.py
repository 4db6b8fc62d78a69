"""One rule for every source of change: which size to go by, while the machine's keeps moving.

A fall is followed at once or, after a burst of moves, within one period. So is a rise, unless that resource
is restless: then it goes no higher than the least that it has lately been.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hotplug.model.idset import IdSet
from hotplug.model.machine import CPU, HUGEPAGES, MEMORY
from hotplug.model.reading import Actual, Reading
from hotplug.model.settings import Settings
from hotplug.model.state import Ceiling, Extent, State

_BALLOON, _CAP = "balloon", "cap/"
_UNCAPPED = 1 << 62
_RESTLESS_TURNS = 3
_LATELY = 30  # ticks

Levels = dict[str, int]
"""Each thing that can move, signed so that more of it is more for the pods."""


@dataclass(frozen=True, slots=True)
class Pace:
    burst: int
    period: int
    """After a burst of moves, the ticks between two."""


NODE_PACE, CONTAINER_PACE = Pace(burst=8, period=5), Pace(burst=4, period=20)


@dataclass(frozen=True, kw_only=True, slots=True)
class Damping:
    followed: Reading
    latest: Reading
    earlier: tuple[tuple[float, str, int], ...] = ()
    """Levels that have risen since: until when each counts as lately, its name, and the level."""
    turns: tuple[tuple[float, str], ...] = ()
    """Falls that came first, or after a rise: until when each counts, and the level's name."""
    falling: frozenset[str] = frozenset()
    spent_until: float = -math.inf
    """When the whole burst is available again."""
    due: float = math.inf
    """When the clock alone may change what is followed."""

    @property
    def restless(self) -> frozenset[str]:
        turned = [name for _, name in self.turns]
        return frozenset(name for name in turned if turned.count(name) >= _RESTLESS_TURNS)

    @property
    def moving(self) -> bool:
        """Whether anything but a balloon, which is restless by nature, is not followed as it is."""
        followed, latest = _levels(self.followed), _levels(self.latest)
        behind = {name for name in latest if latest[name] != followed.get(name)}
        return bool((behind | self.restless) - {_BALLOON})

    @property
    def overstated(self) -> frozenset[str]:
        """Resources of which there is less, for the moment, than is being followed."""
        followed, latest = _levels(self.followed), _levels(self.latest)
        fallen = {name for name in latest if latest[name] < followed.get(name, latest[name])}
        pools = any(latest[n] > followed.get(n, 0) for n in latest if n.startswith(HUGEPAGES))
        names = {MEMORY if name == _BALLOON else name.removeprefix(_CAP) for name in fallen}
        return frozenset(names | ({MEMORY} if pools else set()))


def follow(
    last: Damping | None, reading: Reading, now: float, settings: Settings, pace: Pace, state: State | None
) -> Damping:
    """`state` is the Node's. Following what it says already, as after a command's pass, costs no move."""
    if last is None:
        return Damping(followed=reading, latest=reading)
    damping = _in_step_with(_with_history(last, reading, now, settings), state)
    wanted, period = _wanted(damping), pace.period * settings.tick
    waits = wanted != reading or damping.restless - {_BALLOON}
    expiries = [each[0] for each in damping.earlier] + [each[0] for each in damping.turns]
    due = min(expiries, default=math.inf) if waits else math.inf
    if wanted == damping.followed:
        return replace(damping, due=due)
    if now < (allowed_at := damping.spent_until - (pace.burst - 1) * period):
        return replace(damping, due=allowed_at)
    followed = replace(wanted, present=reading.present, offline=reading.offline)
    return replace(damping, followed=followed, spent_until=max(damping.spent_until, now) + period, due=due)


def _with_history(last: Damping, reading: Reading, now: float, settings: Settings) -> Damping:
    before, levels, lately = _levels(last.latest), _levels(reading), _LATELY * settings.tick
    moved = {name: levels[name] - before[name] for name in levels.keys() & before.keys()}
    risen, fallen = {n for n in moved if moved[n] > 0}, {n for n in moved if moved[n] < 0}
    rest = dict.fromkeys(levels, lately) | {_BALLOON: settings.balloon_settle}
    earlier = (*last.earlier, *((now + rest[name], name, before[name]) for name in risen))
    turns = (*last.turns, *((now + lately, name) for name in fallen - last.falling))
    return replace(
        last,
        latest=reading,
        earlier=tuple(each for each in earlier if each[0] > now),
        turns=tuple(each for each in turns if each[0] > now),
        falling=(last.falling - risen) | fallen,
    )


def _in_step_with(damping: Damping, state: State | None) -> Damping:
    if state is None:
        return damping
    followed, latest = _levels(damping.followed), _levels(damping.latest)
    stored = _levels(Reading(Actual(state.actual, state.balloon, {}), state.cap))
    levels = followed | {name: sorted((followed[name], stored[name], latest[name]))[1] for name in stored}
    return (
        damping if levels == followed else replace(damping, followed=_at(levels, damping, damping.followed))
    )


def _wanted(damping: Damping) -> Reading:
    """What to follow, were moves free."""
    levels, shown, restless = _levels(damping.latest), _levels(damping.followed), damping.restless
    for _, name, level in damping.earlier:
        # A pool of huge pages has no safe side to stay on, as it comes out of memory.
        if name in levels and (name in restless or name == _BALLOON) and not name.startswith(HUGEPAGES):
            levels[name] = min(levels[name], max(shown.get(name, level), level))
    wanted, kept = _at(levels, damping, damping.latest), damping.followed
    return replace(wanted, present=kept.present, offline=kept.offline) if restless & {CPU, MEMORY} else wanted


def _levels(reading: Reading) -> Levels:
    actual, caps = reading.actual, reading.cap.amounts() if reading.cap else {}
    bounds = {_CAP + name: caps.get(name, _UNCAPPED) for name in (CPU, MEMORY)}
    return {**actual.size, **actual.extent.amounts(), _BALLOON: -actual.balloon, **bounds}


def _at(levels: Mapping[str, int], damping: Damping, base: Reading) -> Reading:
    online, had = damping.latest.actual.extent.cpus, damping.followed.actual.extent.cpus
    cpus = IdSet.of([*(online & had), *(online - had), *(had - online)][: levels[CPU] // 1000])
    # The least memory and the largest balloon may never have gone together, and must not leave nothing.
    least = min(damping.latest.actual.size[MEMORY], damping.followed.actual.size[MEMORY], levels[MEMORY])
    balloon = min(-levels[_BALLOON], levels[MEMORY] - least)
    size = {name: levels[name] for name in base.actual.size} | {MEMORY: levels[MEMORY] - balloon}
    cpu, memory = (levels[_CAP + name] % _UNCAPPED for name in (CPU, MEMORY))
    cap = Ceiling(cpus=cpu // 1000 or None, memory=memory or None) if cpu or memory else None
    return replace(base, actual=Actual(Extent(cpus=cpus, memory=levels[MEMORY]), balloon, size), cap=cap)
