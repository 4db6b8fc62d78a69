"""What the daemon reports of memory in use, and when. The node offers 4000 MiB."""

import math
import random

import pytest

from hotplug.model.kubelet import KubeletConfig, Threshold
from hotplug.model.machine import MemoryUse
from hotplug.model.usage import UsageWatch
from hotplug.planning.sizes import usage as planning

MIB = 1 << 20
OFFERED, WATCH = 4000 * MIB, UsageWatch()


def reports(use, seconds, *, limit=None, watch=WATCH):
    """Each report with its time, and the number of samples. `use` gives the MiB at a time."""
    trend, made, now, count = planning.Trend(), [], 0, 0
    while now < seconds:
        used = MemoryUse(int(use(now) * MIB))
        limited = {"pod": (used, limit * MIB)} if limit else {}
        sample = planning.Sample(at=now, total=OFFERED, allocatable=OFFERED, use=used, limited=limited)
        trend = planning.follow(trend, sample, watch)
        usage, (at, last) = planning.report(trend, watch, "boot"), made[-1] if made else (-math.inf, None)
        if planning.is_due(usage, last, watch, age=now - at):
            made.append((now, usage))
        now, count = now + planning.next_sample(trend, watch), count + 1
    return made, count


def alarms(made):
    return [(at, usage) for at, usage in made if usage.line(75) > OFFERED]


@pytest.mark.parametrize(("level", "most"), [(500, 1), (2700, 1), (3000, 2), (3600, 1)])
def test_use_that_only_wobbles_is_not_reported_again(level, most):
    chance = random.Random(1)
    made, _ = reports(lambda _: level + chance.uniform(-25, 25), 1800)
    assert len(made) <= most


def test_a_sawtooth_is_reported_only_until_its_peak_is_known():
    made, _ = reports(lambda now: 1000 + now % 20 * 30, 1800)
    assert made[-1][0] < 60


def test_it_looks_more_often_as_room_gets_short():
    assert [reports(lambda _, used=used: used, 100)[1] for used in (0, 3000, 3800)] == [26, 100, 200]


@pytest.mark.parametrize("rate", [1, 10, 100, 200])
def test_a_steady_rise_is_reported_with_ten_seconds_in_hand(rate):
    _, usage = alarms(reports(lambda now: 200 + rate * now, 4000 / rate)[0])[0]
    assert (OFFERED - usage.used) / MIB / rate > 9
    assert usage.used < 3020 * MIB
    assert usage.rate == pytest.approx(rate * MIB, rel=0.01)


@pytest.mark.parametrize("rate", [0.2, 1, 5])
def test_a_slow_leak_never_ceases_to_count_as_rising(rate):
    made, _ = reports(lambda now: 200 + rate * now, 1000 / rate)
    flags = [usage.rising for _, usage in made]
    assert flags[-1]
    assert flags == sorted(flags)


def test_a_single_jump_has_no_rate():
    assert not alarms(reports(lambda now: 200 if now < 30 else 2500, 100)[0])


def test_a_pod_that_is_about_to_meet_its_own_limit_raises_no_alarm():
    def use(now):
        return min(400 * now, 2500)

    assert alarms(reports(use, 30)[0])
    assert not alarms(reports(use, 30, limit=2500)[0])
    assert alarms(reports(use, 30, limit=8000)[0])


def test_a_peak_counts_for_the_window_and_a_rise_for_a_minute():
    made, _ = reports(lambda now: 2000 if 100 <= now < 110 else 500, 900)
    changes = [(round(at, -1), usage.rising, usage.peak // MIB) for at, usage in made]
    assert changes == [(0, False, 500), (100, True, 2000), (160, False, 2000), (710, False, 500)]


def test_a_daemon_that_restarts_keeps_the_peak():
    _, last = reports(lambda _: 2000, 1)[0][0]
    sample = planning.Sample(at=500, total=OFFERED, allocatable=OFFERED, use=MemoryUse(0))
    trend = planning.follow(planning.resumed_from(last, 500), sample, WATCH)
    assert planning.report(trend, WATCH, "boot").peak == 2000 * MIB


@pytest.mark.parametrize(
    ("pods", "machine", "more", "room"),
    [
        (1000, 1200, {}, 2600),  # kubepods has 3700, and the threshold takes 100
        (1000, 2000, {}, 1900),
        (1000, 1200, {"soft_memory_eviction": Threshold(quantity=500 * MIB)}, 2300),
        (1000, 1200, {"ignore_eviction": True}, 2600),
    ],
)
def test_the_signal_that_leaves_less_room_counts(pods, machine, more, room):
    hard = {"memory": Threshold(quantity=100 * MIB)}
    config = KubeletConfig(reserved={"memory": 300 * MIB}, eviction=hard, **more)
    use = planning.nearest_signal(MemoryUse(pods * MIB), MemoryUse(machine * MIB), 4000 * MIB, config)
    assert planning.offered(4000 * MIB, 0, config) - use.working_set == room * MIB
