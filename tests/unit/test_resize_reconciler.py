"""Every phase of a resize against every kind of trouble. The world asserts what may never happen."""

import itertools

import pytest

from hotplug.model.quantity import Amount
from hotplug.model.resize import RESIZE, ResizePhase, ResizeReason, Wanted, resize_under_way
from hotplug.model.vm import VmSize
from hotplug.planning.resizing.eligibility import eligibility
from tests.unit.cluster_objects import GIB
from tests.unit.resize_world import START, World

MIXED = Wanted(cpus=Amount(-2, relative=True), memory=Amount(GIB, relative=True))
"""It passes through both halves. It is relative, so a run that starts afresh ends at the wrong size."""
TARGET = VmSize(cpus=2, memory_bytes=5 * GIB)
GROW = Wanted(cpus=Amount(2, relative=True))
PHASES = [phase for phase in ResizePhase if not phase.has_ended]


def each_pass_in(phase):
    """A world and its reconciler, stopped after each of the passes that end in that phase."""
    for count in itertools.count(1):
        world = World()
        reconciler, passes = world.reconciler(MIXED), 0
        while passes < count and (delay := reconciler.reconcile()) is not None:
            progress = reconciler.progress
            if phase is ResizePhase.UNDOING and progress.shrink:
                reconciler.cancel()
            passes += progress.phase is phase
            if passes < count:
                world.tick(delay)
        if passes < count:
            assert count > 1, f"no pass has ended in {phase}"
            return
        yield world, reconciler


def assert_at(world, size):
    assert (world.machine.size, world.machine.next_start, world.offered) == (size, size, size)
    assert (world.shrink, world.fenced) == (None, 0)
    assert (world.record.status.phase, world.record.status.after) == ("Succeeded", size)
    assert resize_under_way(world.node, world.clock.now()) is None


def complete(world, result):
    """A resize that has failed leaves the Node true or says why not, and the same command completes it."""
    if result is None or result.error:
        if result:
            assert world.shrink is None or result.unplug_unfinished
            assert world.record.status.reason == result.reason
        assert world.run(world.reconciler(MIXED)).error is None
    assert_at(world, TARGET)


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("call", ["lands", "dies too"])
def test_after_a_crash_the_same_command_picks_up(phase, call):
    for world, _ in each_pass_in(phase):
        if call == "dies too":
            world.calls.clear()
        complete(world, None)


@pytest.mark.parametrize("phase", PHASES)
def test_a_process_that_is_frozen_and_wakes_after_its_successor_changes_nothing(phase):
    for world, frozen in each_pass_in(phase):
        held, world.calls[:] = list(world.calls), []
        complete(world, None)
        # The machine is back at the size that the frozen call expects, so only the lease can stop it.
        assert world.run(world.reconciler(Wanted.exactly(cpus=4))).error is None
        changes, world.calls[:] = list(world.machine.changes), held
        world.tick()
        assert world.run(frozen).reason is ResizeReason.RECORD_LOST
        assert world.machine.changes == changes
        assert_at(world, VmSize(cpus=4, memory_bytes=5 * GIB))


@pytest.mark.parametrize(("seconds", "status", "cpus"), [(12, "resized", 2), (1800, "failed", 4)])
def test_an_unplug_that_is_frozen_inside_its_driver_goes_on_only_under_a_standing_shrink(
    seconds, status, cpus
):
    world, freezes = World(), [seconds]

    def freeze():
        world.clock.seconds += freezes.pop() if freezes else 0

    world.machine.before_change = freeze
    result = world.run(world.reconciler(Wanted.exactly(cpus=2)))
    assert (freezes, result.status, world.machine.size.cpus) == ([], status, cpus)


@pytest.mark.parametrize("phase", [each for each in PHASES if each is not ResizePhase.UNDOING])
def test_an_outage_of_the_api_server_fails_nothing(phase):
    for world, reconciler in each_pass_in(phase):
        world.api_faults = {world.requests + n: 503 for n in range(1, 60)}
        result = world.run(reconciler)
        assert world.clock.seconds > 50, "the outage must outlast the daemon's time to answer"
        assert result.status == "resized"
        assert_at(world, TARGET)


def test_a_cancelled_resize_does_not_wait_out_an_outage():
    for world, reconciler in each_pass_in(ResizePhase.UNDOING):
        world.api_faults = {world.requests + n: 503 for n in range(1, 60)}
        assert "The Node may stay lowered" in world.run(reconciler).warnings[0]
        assert world.clock.seconds < 20
        world.api_faults.clear()
        complete(world, None)


@pytest.mark.parametrize("fault", [500, 409, 429, "lost"])
def test_one_error_at_any_request_still_ends_in_resized(fault):
    for number in itertools.count(1):
        world = World()
        world.api_faults[number] = fault
        result = world.run(world.reconciler(MIXED))
        assert (result.status, result.warnings, world.events) == ("resized", (), ["MachineResized"])
        assert len(world.machine.changes) == 2
        assert_at(world, TARGET)
        if world.api_faults:
            assert number > 20
            return


@pytest.mark.parametrize("phase", PHASES)
def test_after_a_drivers_error_the_node_is_true(phase):
    for world, reconciler in each_pass_in(phase):
        world.machine.fails = True
        complete(world, world.run(reconciler))


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("aborted", [False, True])
def test_the_node_stays_low_for_a_late_unplug(phase, aborted):
    for world, reconciler in each_pass_in(phase):
        world.machine.is_late = True
        result = world.run(reconciler)
        if late := world.machine.late_size:
            assert (result.status, result.unplug_unfinished) == ("failed", True)
            assert resize_under_way(world.node, world.clock.now() + 100)
            if aborted:
                world.abort()
            world.tick(100)
            assert world.offered.cpus == late.cpus
        world.machine.is_late = False
        world.machine.land()
        complete(world, result)


@pytest.mark.parametrize("phase", PHASES)
def test_a_cancel_undoes_a_shrink_unless_its_unplug_has_begun(phase):
    for world, reconciler in each_pass_in(phase):
        begun = world.record.status.unplug or world.machine.size == TARGET
        reconciler.cancel()
        result = world.run(reconciler)
        assert world.machine.size.cpus == (2 if begun else 4)
        assert result.status in (("resized", "cancelled") if begun else ("cancelled",))
        complete(world, result)


@pytest.mark.parametrize("phase", PHASES)
def test_anothers_abort_stops_a_shrink_unless_its_unplug_has_begun(phase):
    for world, reconciler in each_pass_in(phase):
        status = world.record.status
        world.abort()
        result = world.run(reconciler)
        stopped = status.shrink and not status.unplug
        assert (world.machine.size.cpus, result.error is None) == ((4, False) if stopped else (2, True))
        complete(world, result)


def test_a_picked_up_unplug_that_fails_keeps_the_node_low_for_the_first_call():
    world = World()
    world.machine.is_late = True
    assert world.run(world.reconciler(MIXED)).unplug_unfinished
    second = world.reconciler(MIXED)
    world.run(second, until=lambda: second.progress.phase is ResizePhase.UNPLUGGING)
    world.machine.fails = True  # as a hypervisor does while the first call holds its lock
    assert (world.run(second).unplug_unfinished, world.offered.cpus) == (True, 2)


@pytest.mark.parametrize("phase", [ResizePhase.CHECKING, ResizePhase.GROWING, ResizePhase.WAITING])
def test_a_running_growth_takes_a_larger_target(phase):
    world = World()
    reconciler = world.reconciler(Wanted.exactly(cpus=5, only="grow"))
    if phase is ResizePhase.WAITING:
        world.run(reconciler, until=lambda: reconciler.progress.phase is ResizePhase.SAVING)
        world.daemon_runs, world.fenced = False, 1
    world.run(reconciler, until=lambda: reconciler.progress.phase is phase)
    reconciler.retarget(Wanted.exactly(cpus=7, memory=6 * GIB, only="grow"))
    larger = VmSize(cpus=7, memory_bytes=6 * GIB)
    world.run(reconciler, until=lambda: world.machine.size == larger)
    world.daemon_runs = True
    result = world.run(reconciler)
    assert (result.before, result.after, world.events) == (START, larger, ["MachineResized"])
    assert_at(world, larger)


@pytest.mark.parametrize("phase", [ResizePhase.CHECKING, ResizePhase.GROWING])
def test_a_growth_only_adds_whoever_has_grown_the_machine_meanwhile(phase):
    world, larger = World(), VmSize(cpus=8, memory_bytes=11 * GIB)
    reconciler = world.reconciler(Wanted.exactly(cpus=5, only="grow"))
    world.run(reconciler, until=lambda: reconciler.progress.phase is phase)
    world.machine.size = world.machine.next_start = larger
    assert (world.run(reconciler).error, world.machine.changes) == (None, [])
    assert_at(world, larger)


@pytest.mark.parametrize(
    ("change", "before", "target", "cpus"), [(1, 1, 64, 4), (-1, 16, 1, 4), (1, 63, 64, 5)]
)
def test_a_forged_record_never_moves_a_machine_the_other_way_or_further(change, before, target, cpus):
    world, wanted = World(), Wanted(cpus=Amount(change, relative=True))
    sizes = [f'{{"cpus":{count},"memory_bytes":{4 * GIB}}}' for count in (before, target)]
    spec, status = (
        f'"asked":"{wanted}","target":{sizes[1]}',
        f'"renewed":{world.clock.now()},"before":{sizes[0]}',
    )
    world.annotations[RESIZE] = f'{{"version":2,"spec":{{{spec}}},"status":{{{status}}}}}'
    assert world.run(world.reconciler(wanted)).after.cpus == cpus


@pytest.mark.parametrize("how", ["deleted", "re-created"])
def test_where_the_node_has_gone_it_fails_with_the_absolute_size(how):
    world = World()
    reconciler = world.reconciler(GROW)
    world.run(reconciler, until=lambda: reconciler.progress.phase is ResizePhase.GROWING)
    world.exists, world.annotations = how == "re-created", {}
    result = world.run(reconciler)
    assert (result.status, result.after.cpus) == ("failed", 6)
    assert "a has 6 CPUs and 4 GiB. To go on, give the absolute size: --cpus 6 --memory 4Gi." in str(
        result.error
    )
    assert result.warnings == ("A power cycle would give a 4 CPUs and 4 GiB.",)


def test_a_daemon_that_does_not_answer_is_known_to_be_dead_until_it_does():
    world = World()
    world.daemon_runs = False
    assert world.run(world.reconciler(GROW)).reason is ResizeReason.DAEMON_SILENT
    assert world.machine.size == START
    assert eligibility(world.node).obstacle_at(world.clock.now()) is ResizeReason.DAEMON_SILENT
    world.daemon_runs = True
    world.tick()
    assert eligibility(world.node).obstacle_at(world.clock.now()) is None


@pytest.mark.parametrize(("failure", "status"), [("RaiseUnconfirmed", "resized"), ("NoHoldPolicy", "failed")])
def test_a_growth_outlasts_only_a_failure_that_the_daemon_will_retry(failure, status):
    world = World()
    reconciler = world.reconciler(GROW)
    world.run(reconciler, until=lambda: reconciler.progress.phase is ResizePhase.GROWING)
    world.failure = failure
    result = world.run(reconciler, until=lambda: world.clock.seconds > 100)
    world.failure = ""
    assert (result or world.run(reconciler)).status == status


def test_a_call_that_never_returns_ends_the_resize():
    world = World()
    reconciler = world.reconciler(GROW)
    world.run(reconciler, until=lambda: reconciler.progress.phase is ResizePhase.GROWING)
    world.calls.clear()
    result = world.run(reconciler)
    assert (result.reason, result.after) == (ResizeReason.MACHINE_FAILED, START)
    assert "rack has given no answer in 360 s." in str(result.error)


def test_credentials_that_may_not_write_fail_at_once():
    world = World()
    world.api_faults[2] = 403
    assert (world.run(world.reconciler(GROW)).reason, world.machine.size) == (ResizeReason.API_FAILED, START)
    assert world.clock.seconds < 1


def test_the_autoscalers_growth_plugs_with_no_round_trip_and_is_left_unfinished_for_a_dead_daemon():
    world = World()
    world.daemon_runs = False
    reconciler = world.reconciler(Wanted.exactly(cpus=5, only="grow"))
    world.run(reconciler, until=lambda: world.machine.changes)
    assert world.clock.seconds < 1
    assert world.run(reconciler).reason is ResizeReason.DAEMON_SILENT
    assert world.clock.seconds < 60
    assert eligibility(world.node).obstacle_at(world.clock.now()) is ResizeReason.DAEMON_SILENT
    assert world.record.is_unfinished


@pytest.mark.parametrize(("urgent", "memory"), [(False, 4), (True, 6)])
def test_only_memory_that_running_pods_need_is_plugged_while_the_fence_fails(urgent, memory):
    world = World()
    world.failure = "FenceFailed"
    reconciler = world.reconciler(Wanted.exactly(memory=6 * GIB, only="grow", urgent=urgent))
    world.run(reconciler, until=lambda: world.clock.seconds > 5)
    assert world.machine.size.memory_bytes == memory * GIB
