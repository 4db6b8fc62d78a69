"""From samples of a node's memory to what its daemon reports, when it reports, and when it looks again.

Each report is a write that every watcher of Nodes gets. So one is made only when use crosses a line: when
the node must grow, or when its peak or its trend has changed enough to matter to a shrink.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from hotplug.model.arithmetic import allocatable, threshold_bytes
from hotplug.model.kubelet import KubeletConfig
from hotplug.model.machine import MEMORY, MemoryUse
from hotplug.model.peaks import Peak, slide
from hotplug.model.quantity import GIB, MIB
from hotplug.model.usage import LEAD_SECONDS, MARGIN, NEAR_EVICTION, VERSION, Usage, UsageWatch

_LATELY = 60
"""For so many seconds a rise or a stall counts, unless the window is shorter."""
_SLOPE_SECONDS = 1
_STALL_PERCENT = 1
_GRAIN, _LEAST_CHANGE = 4 * MIB, 64 * MIB
_CHANGE = 0.08
"""It is less than the margin that a resize leaves, so an unreported rise stays under the line."""
_REPORT_GAP = 10
_FASTEST, _MOVING = GIB, 8 * MIB
"""In bytes a second: the rise that must not fit between two samples, and the least that is followed."""

Peaks = tuple[Peak[None], ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Sample:
    at: float
    total: int
    allocatable: int
    use: MemoryUse
    stall_percent: float = 0
    limited: Mapping[str, tuple[MemoryUse, int]] = field(default_factory=dict)
    """The use and the limit of each pod that has one. They are read only during a steep rise."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Trend:
    samples: tuple[Sample, ...] = ()
    peaks: Peaks = ()
    peaks_without_cache: Peaks = ()
    troughs: Peaks = ()
    """Negated, and only those since the last rise."""
    rising_until: float = -math.inf
    stalled_at: float = -math.inf


def offered(total: int, huge_pages: int, config: KubeletConfig) -> int:
    return max(1, allocatable(MEMORY, total, config) - huge_pages)


def nearest_signal(pods: MemoryUse, machine: MemoryUse, total: int, config: KubeletConfig) -> MemoryUse:
    """Whichever of the kubelet's two signals leaves less room, as a share of allocatable memory."""
    hard = threshold_bytes(config.eviction.get(MEMORY), total)
    threshold = max(hard, threshold_bytes(config.soft_memory_eviction, total))
    of_pods = hard if config.ignore_eviction else 0
    of_machine = threshold - (total - allocatable(MEMORY, total, config))
    used = max(pods.working_set + of_pods, machine.working_set + of_machine)
    without_cache = max(pods.without_cache + of_pods, machine.without_cache + of_machine)
    return MemoryUse(used, used - without_cache)


def resumed_from(report: Usage | None, now: float) -> Trend:
    """A daemon that starts does not know how old the reported peak is, so it takes it for new."""
    if report is None:
        return Trend()
    return Trend(
        peaks=(Peak(report.peak, now, None),),
        peaks_without_cache=(Peak(report.peak_without_cache, now, None),),
        rising_until=now + _LATELY if report.rising else -math.inf,
    )


def follow(trend: Trend, sample: Sample, watch: UsageWatch) -> Trend:
    def with_sample(peaks: Peaks, amount: int, window: float) -> Peaks:
        return slide(peaks, Peak(-(-amount // _GRAIN) * _GRAIN, sample.at, None), window=window)

    use, samples = sample.use, (*trend.samples, sample)
    troughs, rising_until = with_sample(trend.troughs, -use.without_cache, watch.window), trend.rising_until
    step = max(_LEAST_CHANGE, sample.allocatable // 50)
    if use.without_cache + troughs[0].amount > step:
        # A slow leak counts as rising until its next step is overdue. That is measured from here.
        began = max(each.at for each in troughs if troughs[0].amount - each.amount < step / 4)
        lasts = max(2 * (sample.at - began), _LATELY)
        troughs, rising_until = troughs[-1:], max(rising_until, sample.at + lasts)
    return Trend(
        samples=samples[_earlier(samples, _earlier(samples, len(samples) - 1)) :],
        peaks=with_sample(trend.peaks, use.working_set, watch.window),
        peaks_without_cache=with_sample(trend.peaks_without_cache, use.without_cache, watch.window),
        troughs=troughs,
        rising_until=min(rising_until, sample.at + watch.window),
        stalled_at=sample.at if sample.stall_percent >= _STALL_PERCENT else trend.stalled_at,
    )


def _earlier(samples: tuple[Sample, ...], index: int) -> int:
    """The last sample that is old enough to give a slope to the one at `index`, or else the first."""
    limit = samples[index].at - _SLOPE_SECONDS
    return next((each for each in reversed(range(index)) if samples[each].at <= limit), 0)


def _slope(earlier: Sample, later: Sample) -> float:
    seconds = later.at - earlier.at
    return (later.use.without_cache - earlier.use.without_cache) / seconds if seconds > 0 else 0


def _rate(samples: tuple[Sample, ...]) -> int:
    """A rise counts only if it has lasted for two periods, so that a single jump has no rate."""
    first, middle, last = samples[0], samples[_earlier(samples, len(samples) - 1)], samples[-1]
    if middle.at - first.at < _SLOPE_SECONDS:
        return 0
    rate = min(_slope(first, middle), _slope(middle, last))
    start = next((each for each in samples if each.limited), last)
    if rate > 0 and start is not last:
        # No growth can help a pod beyond its own limit.
        for name, (use, limit) in last.limited.items():
            before = start.limited[name][0].without_cache if name in start.limited else 0
            own = (use.without_cache - before) / (last.at - start.at)
            rate -= max(0, own - max(0, limit - use.without_cache) / LEAD_SECONDS)
    return max(0, int(rate))


def report(trend: Trend, watch: UsageWatch, boot: str) -> Usage:
    sample, lately = trend.samples[-1], min(watch.window, _LATELY)
    rising = sample.at < trend.rising_until
    return Usage(
        version=VERSION,
        boot=boot,
        total=sample.total,
        allocatable=sample.allocatable,
        used=sample.use.working_set,
        cache=sample.use.cache,
        rate=_rate(trend.samples) if rising else 0,
        peak=trend.peaks[0].amount,
        peak_without_cache=trend.peaks_without_cache[0].amount,
        rising=rising,
        stalled=sample.at - trend.stalled_at < lately,
    )


def is_due(usage: Usage, last: Usage | None, watch: UsageWatch, *, age: float) -> bool:
    """Whether to report. `age` is that of the last report, in ticks."""
    line = usage.line(watch.target_percent)
    if last is None:
        return age >= _REPORT_GAP or line > usage.allocatable
    if usage.rising and not last.rising:
        return True
    last_line = last.line(watch.target_percent)
    if line > usage.allocatable and (last_line <= usage.allocatable or line > last_line * MARGIN):
        return True
    return age >= _REPORT_GAP and (
        (usage.rising, usage.stalled, usage.allocatable) != (last.rising, last.stalled, last.allocatable)
        or _differs(usage.peak, last.peak)
        or _differs(usage.peak_without_cache, last.peak_without_cache)
        or (last_line > usage.allocatable and _differs(line, last_line))
    )


def _differs(amount: int, reported: int) -> bool:
    return abs(amount - reported) > max(_LEAST_CHANGE, reported * _CHANGE)


def is_steep(trend: Trend, sample: Sample) -> bool:
    """Whether the rise may soon matter, so that it is worth reading each pod's limit."""
    if not trend.samples:
        return False
    earlier = trend.samples[_earlier((*trend.samples, sample), len(trend.samples))]
    slope = _slope(earlier, sample)
    return slope > _MOVING and sample.use.working_set + 2 * LEAD_SECONDS * slope > sample.allocatable


def next_sample(trend: Trend, watch: UsageWatch) -> float:
    """In ticks, which are seconds."""
    if not watch.target_percent:
        return 5
    sample = trend.samples[-1]
    room = sample.allocatable - sample.use.working_set
    least = 0.5 if room * 100 < sample.allocatable * (100 - NEAR_EVICTION) else 1
    if _slope(trend.samples[_earlier(trend.samples, len(trend.samples) - 1)], sample) > _MOVING:
        return min(max(room / _FASTEST / 4, 0.25), 1)
    return min(max(room / _FASTEST, least), 5)
