"""When a worker makes its pass."""

import queue

import pytest

from hotplug.cluster.worker import Worker


@pytest.fixture
def started():
    passes = queue.Queue()
    worker = Worker("test", lambda: passes.put("pass"))
    worker.thread.start()
    passes.get(timeout=30)
    yield worker, passes
    worker.stop()
    worker.join(30)


def test_a_burst_of_events_that_never_goes_quiet_still_gets_a_pass(started):
    worker, passes = started
    worker.wake_when_quiet(600)
    assert passes.get(timeout=30) == "pass"


def test_the_soonest_wake_counts(started):
    worker, passes = started
    worker.wake(600)
    worker.wake()
    worker.wake(600)
    assert passes.get(timeout=30) == "pass"
