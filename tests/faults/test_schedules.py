"""A few of the soak's schedules. `python -m tests.faults --count 1000` runs the rest."""

import pytest

from hotplug.sim import FAULTS
from tests.faults import processes, resizing, schedule
from tests.faults.actions import ACTIONS
from tests.faults.fence_referee import Violation


@pytest.mark.parametrize("seed", range(10))
def test_random_schedule_breaks_no_rule_and_converges(seed):
    assert schedule.run(seed).referee.checked


@pytest.mark.parametrize("seed", range(4))
def test_random_schedule_with_resizes_breaks_no_rule_and_converges(seed):
    assert resizing.run(seed).referee.applied


def test_with_the_fence_off_a_schedule_loses_a_pod():
    def soak():
        for seed in range(200):
            schedule.run(seed, fence=False)

    with pytest.raises(Violation, match=r"a bound pod .* had not heard of the raise"):
        soak()


def test_a_real_daemon_survives_sigkill():
    assert processes.run(1, rounds=1).done["sigkill"]


def test_the_soak_draws_every_action_and_fault():
    drawn = {step.action for seed in range(1000) for step in schedule.draw(seed).steps}
    assert drawn >= ACTIONS.keys()
    assert {name.replace("_", "-") for name in drawn} >= FAULTS.keys()


def test_the_soak_draws_both_proofs_with_every_way_to_close_the_node():
    drawn = {
        (each.settings.fence, each.admin, any(pod.witness for pod in each.description.pods))
        for each in map(schedule.draw, range(200))
    }
    assert len(drawn) == 8


def test_a_seed_always_gives_the_same_schedule():
    assert schedule.draw(7) == schedule.draw(7) != schedule.draw(8)
