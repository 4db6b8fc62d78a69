"""The order of the containers' steps, their retries and their problems, on a fake clock."""

from dataclasses import replace

import pytest

from hotplug.model.node import Problem, Reason
from hotplug.model.settings import Settings
from hotplug.planning.containers.outcome import StepResults, outcome_of
from hotplug.planning.containers.pace import Pace
from hotplug.planning.containers.plan import plan_containers
from hotplug.planning.containers.problems import ripen
from hotplug.planning.containers.retries import Failure, RetryQueue
from hotplug.planning.containers.snapshot import UnreadContainer
from hotplug.planning.containers.steps import SaveGivenValues, UpdateContainer, WriteLimits, WriteScores
from tests.unit.container_snapshots import BEFORE, CONTAINER, snapshot_of

SETTINGS = Settings()
PACE = Pace.of_daemon(SETTINGS)
NOW = 1000


def container(name, started_at=0, **changes):
    return replace(CONTAINER, id=name, label=name, started_at=started_at, **changes)


def failed(last_retry_at=-1e9, **retry_at):
    return RetryQueue({name: Failure(name, "no", 1, at) for name, at in retry_at.items()}, last_retry_at)


def plan_of(snapshot):
    return plan_containers(snapshot, SETTINGS, PACE)


def calls(plan):
    return [step for step in plan.steps if isinstance(step, UpdateContainer)]


def test_the_record_comes_first_then_every_score_then_the_files_then_the_runtime():
    plan = plan_of(snapshot_of(containers=[container("a"), container("gpu", has_hooks=True)]))
    kinds = [SaveGivenValues, WriteScores, WriteScores, WriteLimits, UpdateContainer]
    assert [type(step) for step in plan.steps] == kinds


@pytest.mark.parametrize("changes", [{"size": BEFORE}, {"runtime": None}], ids=["converged", "no runtime"])
def test_nothing_to_correct_plans_no_step(changes):
    assert plan_of(snapshot_of(**changes)).steps == ()


# The containers a, b and c started in that order. Each case has their failures, and the order of the calls.
TURNS = {
    "the oldest goes first": (failed(), "abc"),
    "a retry waits behind first attempts": (failed(a=NOW - 1), "bca"),
    "one in backoff is not called": (failed(a=NOW + 1), "bc"),
    "retries go in the order in which they fell due": (failed(a=NOW - 1, b=NOW - 2), "cba"),
    "one that has waited a whole turn goes first": (failed(c=NOW - 10), "cab"),
    "but only one": (failed(b=NOW - 20, c=NOW - 30), "cab"),
    "and not straight after another retry": (failed(last_retry_at=NOW - 1, c=NOW - 30), "abc"),
}


@pytest.mark.parametrize("name", TURNS)
def test_the_runtime_is_called_in_fair_turns(name):
    retries, order = TURNS[name]
    containers = [container("c", 3), container("a", 1), container("b", 2)]
    plan = plan_of(snapshot_of(now=NOW, containers=containers, retries=retries))
    assert "".join(step.container.id for step in calls(plan)) == order
    assert sum(isinstance(step, WriteScores) for step in plan.steps) == 3


def run_passes(containers, *, until, seconds_for, arrivals=lambda now: ()):
    """Plays the loop: a call that takes 10 s has timed out. Gives the time of each call, by container."""
    now, retries, stale, called = 0.0, RetryQueue(), {each.id: each for each in containers}, {}
    while now < until:
        stale |= {each.id: each for each in arrivals(now) if each.id not in called}
        snapshot = snapshot_of(now=now, containers=list(stale.values()), retries=retries)
        plan, results = plan_of(snapshot), StepResults()
        results.succeeded += [step for step in plan.steps if isinstance(step, WriteScores)]
        for step in calls(plan):
            name = step.container.id
            called.setdefault(name, []).append(now)
            seconds = seconds_for(name, len(called[name]))
            now += seconds
            if seconds < 10:
                results.succeeded.append(step)
                del stale[name]
            else:
                results.failed.append((step, "timed out"))
            if now - snapshot.now >= PACE.turn:
                break
        outcome = outcome_of(snapshot, plan, results, SETTINGS, now=now, backoff=lambda count: min(count, 15))
        retries = outcome.retries
        now += 0.2 if outcome.retry_after is None else min(outcome.retry_after, 0.2)
    return called


def test_churn_that_the_runtime_cannot_keep_up_with_starves_no_retry():
    def arrivals(now):
        return [container(f"job-{number}", number / 3) for number in range(int(now * 3) + 1)]

    def seconds_for(name, attempt):
        return 10 if (name, attempt) == ("web", 1) else 0.5

    called = run_passes([container("web", -1)], until=60, seconds_for=seconds_for, arrivals=arrivals)
    assert called["web"][1] < 35


def test_containers_that_keep_hanging_cost_a_new_one_a_single_timeout():
    sick = [container(f"sick-{number}") for number in range(5)]
    called = run_passes(
        sick,
        until=200,
        seconds_for=lambda name, _: 0.1 if name == "new" else 10,
        arrivals=lambda now: [container("new", 101)] if now >= 101 else [],
    )
    assert round(called["new"][0]) <= 111
    assert min(len(called[each.id]) for each in sick) >= 3


def outcome(*, take, retries=None, unread=(), unrecorded=False, now=NOW):
    """`take` says what becomes of the call for the one container: None if it is not made."""
    snapshot = snapshot_of(now=NOW, containers=[container("a")], retries=retries or failed(), unread=unread)
    plan, results = plan_of(snapshot), StepResults(unrecorded=unrecorded)
    results.succeeded += [step for step in plan.steps if isinstance(step, WriteScores)]
    if take == "succeeds":
        results.succeeded += calls(plan)
    elif take == "fails":
        results.failed += [(step, "refused.") for step in calls(plan)]
    return outcome_of(snapshot, plan, results, SETTINGS, now=now, backoff=lambda count: 2**count)


SLOW, BROKEN = [UnreadContainer("b", "b")], [UnreadContainer("b", "b", "no answer")]
# The failures in a row, the containers pending, the problems, and the seconds to the next pass.
OUTCOMES = {
    "done": ({"take": "succeeds"}, {}, 0, [], None),
    "a first failure": ({"take": "fails"}, {"a": 1}, 1, ["ContainerUpdateFailed"], 2),
    "a second": ({"take": "fails", "retries": failed(a=NOW)}, {"a": 2}, 1, ["ContainerUpdateFailed"], 4),
    "healed": ({"take": "succeeds", "retries": failed(a=NOW)}, {}, 0, [], None),
    "in backoff": ({"take": None, "retries": failed(a=NOW + 3)}, {"a": 1}, 1, ["ContainerUpdateFailed"], 3),
    "a failed one has gone": ({"take": "succeeds", "retries": failed(b=NOW)}, {}, 0, [], None),
    "cut short": ({"take": None}, {}, 1, ["ContainersStale"], 0),
    "nothing could be recorded": ({"take": None, "unrecorded": True}, {}, 1, ["ContainersStale"], 0.5),
    "a status is on its way": ({"take": "succeeds", "unread": SLOW}, {}, 1, ["ContainersUnchecked"], 1),
    "a read fails": ({"take": "succeeds", "unread": BROKEN}, {"b": 1}, 1, ["ContainerUpdateFailed"], 2),
    "a read fails in backoff": (
        {"take": "succeeds", "unread": BROKEN, "retries": failed(b=NOW + 3)},
        {"b": 1},
        1,
        ["ContainerUpdateFailed"],
        3,
    ),
}


@pytest.mark.parametrize("name", OUTCOMES)
def test_what_the_results_of_a_pass_mean(name):
    given, *expected = OUTCOMES[name]
    found = outcome(**given)
    counts = {name: each.count for name, each in found.retries.failures.items()}
    assert [counts, found.pending, [each.reason for each in found.problems], found.retry_after] == expected


@pytest.mark.parametrize(("size", "reasons"), [({}, ["RuntimeUnavailable"]), ({"size": BEFORE}, [])])
def test_a_runtime_that_is_away_is_a_problem_only_after_a_resize(size, reasons):
    plan = plan_of(snapshot_of(runtime=None, runtime_error="it is away.", **size))
    assert [each.reason for each in plan.problems] == reasons


STALE, FAILED = Problem(Reason.CONTAINERS_STALE, "stale"), Problem(Reason.CONTAINER_FAILED, "failed")


@pytest.mark.parametrize(
    ("problem", "age", "reported", "expected"),
    [
        (FAILED, 0, [], (True, None)),
        (STALE, 0, [], (False, 5)),
        (STALE, 3, [], (False, 2)),
        (STALE, 5, [], (True, None)),
        (STALE, 0, [STALE], (True, None)),
    ],
)
def test_a_problem_that_is_no_failure_is_reported_once_it_has_lasted(problem, age, reported, expected):
    seen = {problem.reason: NOW - age}
    found = ripen([problem], reported=reported, first_seen=seen, seen_at=NOW, now=NOW, grace=PACE.grace)
    assert (bool(found.reported), found.next_due) == expected
