"""Which size is followed, under any pattern of moves. Times are seconds, at the default settings."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotplug.model.idset import IdSet
from hotplug.model.machine import Machine
from hotplug.model.reading import Actual, Reading
from hotplug.model.settings import Settings
from hotplug.model.state import Ceiling, Extent, State
from hotplug.model.text import without_noise
from hotplug.planning.sizes.damping import CONTAINER_PACE, NODE_PACE, follow
from hotplug.planning.sizes.rules import actual_size, loss, next_accepted

MI, GI = 1 << 20, 1 << 30
quick = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def reading(memory=16 * GI, balloon=0, cpus=4, swap=0, cap=None):
    size = {"cpu": cpus * 1000, "memory": memory - balloon, "swap": swap}
    return Reading(Actual(Extent(cpus=IdSet.of(range(cpus)), memory=memory), balloon, size), cap)


def state_of(followed):
    actual = followed.actual
    return State(
        version=1,
        boot="b",
        actual=actual.extent,
        accepted=actual.extent,
        known_parts=followed.present,
        balloon=actual.balloon,
        cap=followed.cap,
    )


def followed(readings, pace=NODE_PACE):
    """One reading each second."""
    damping, result = None, []
    for now, each in enumerate(readings):
        damping = follow(damping, each, now, Settings(), pace, damping and state_of(damping.followed))
        result.append(damping.followed)
    return result


def moves(sizes):
    return [now for now, (before, after) in enumerate(pairwise(sizes), start=1) if before != after]


any_reading = st.builds(
    reading,
    memory=st.integers(8, 40).map(lambda blocks: blocks * 128 * MI),
    balloon=st.sampled_from([0, 0, 128 * MI, 512 * MI]),
    cpus=st.integers(1, 4),
    swap=st.sampled_from([0, GI]),
    cap=st.sampled_from([None, None, Ceiling(cpus=2), Ceiling(memory=GI)]),
)
patterns = st.lists(
    st.tuples(any_reading, st.sampled_from([1, 1, 1, 2, 7, 16])), min_size=2, max_size=60
).map(lambda stays: [each for each, seconds in stays for _ in range(seconds)])


@quick
@given(patterns, st.sampled_from([(NODE_PACE, 8, 5), (CONTAINER_PACE, 4, 20)]))
def test_after_a_burst_there_is_one_move_in_each_period(pattern, limits):
    pace, burst, period = limits
    times = moves(followed(pattern, pace))
    for first, start in enumerate(times):
        assert all(
            count <= burst + (end - start) / period for count, end in enumerate(times[first:], start=1)
        )


@quick
@given(patterns)
def test_more_than_the_machine_has_is_followed_for_at_most_five_seconds(pattern):
    for now, each in enumerate(followed(pattern)):
        lately = pattern[max(0, now - 5) : now + 1]
        for name, amount in each.actual.size.items():
            assert (
                0
                < amount + (name == "swap")
                <= max(one.actual.size[name] for one in lately) + (name == "swap")
            )


@quick
@given(patterns)
def test_a_machine_that_comes_to_rest_is_followed_exactly(pattern):
    assert followed([*pattern, *pattern[-1:] * 36])[-1] == pattern[-1]


def test_a_first_rise_and_a_first_fall_are_followed_at_once():
    pattern = [reading(), reading(memory=20 * GI), reading(cpus=2)]
    assert followed(pattern) == pattern


def test_a_device_that_moves_every_second_is_soon_left_at_its_low_point():
    sizes = followed([reading(memory=(16 - now % 2) * GI) for now in range(600)])
    assert (moves(sizes), sizes[-1].actual.size["memory"]) == ([1, 2, 3, 4, 5], 15 * GI)


def test_a_swinging_balloon_is_followed_down_once_and_up_when_it_has_rested():
    assert moves(followed([reading(balloon=GI * (now % 2 and now < 600)) for now in range(700)])) == [1, 630]


def test_a_creeping_balloon_is_never_further_behind_than_the_hysteresis():
    damping = state = None
    for now in range(2560):
        taken = now // 10 * 32 * MI
        size = {"cpu": 1000, "memory": 16 * GI - taken}
        actual = actual_size(
            Machine(boot="b", online=IdSet.of([0]), size=size, ballooned=taken), state, Settings()
        )
        damping = follow(damping, Reading(actual), now, Settings(), NODE_PACE, state)
        state = state_of(damping.followed)
        assert state.size["memory"] - size["memory"] < 64 * MI


def test_what_a_command_has_raised_the_node_to_is_not_taken_back():
    damping = None
    for now in range(20):
        damping = follow(damping, reading(cpus=4 - now % 2), now, Settings(), NODE_PACE, None)
    assert follow(damping, reading(), 20, Settings(), NODE_PACE, None).followed == reading(cpus=3)
    assert follow(damping, reading(), 20, Settings(), NODE_PACE, state_of(reading())).followed == reading()


@pytest.mark.parametrize(
    ("had", "has", "lost"),
    [("0-1", "0,3", ""), ("0-1", "4-5", ""), ("0-2", "0,3", "2"), ("0-3", "0-1", "2-3")],
)
def test_only_fewer_cpus_are_a_loss(had, has, lost):
    before, now = (Extent(cpus=IdSet.parse(text), memory=GI) for text in (had, has))
    assert str(loss(next_accepted(before, Actual(now, 0, {}), None), now).cpus) == lost


@pytest.mark.parametrize(
    "pair",
    [
        (
            "current time 2026-01-02T03:04:05Z is after 2026-01-01",
            "current time 2026-01-03T13:14:15Z is after 2026-01-01",
        ),
        ("rpc error at 12:00:01.123", "rpc error at 12:00:02.9"),
        ("deadline exceeded after 9.998s", "deadline exceeded after 1m10.2s"),
        ("read tcp 10.0.0.1:51234->10.0.0.2:6443", "read tcp 10.0.0.1:40002->10.0.0.2:6443"),
        ("<Connection object at 0x7f01>", "<Connection object at 0x7fa2>"),
    ],
)
def test_errors_that_differ_only_in_their_time_are_the_same(pair):
    assert without_noise(pair[0]) == without_noise(pair[1])


def test_errors_about_different_things_stay_different():
    texts = ["CPU 2", "CPU 3", "2 GiB", "3 GiB", "status 500", "status 503", "default/web-1", "default/web-2"]
    assert len(set(map(without_noise, texts))) == len(texts)
