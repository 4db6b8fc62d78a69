"""The worker's early passes. Each waits for the test's word on whether to see the burst out."""

import queue

import pytest

from hotplug.daemon.worker import EARLY_PASSES_IN_A_BURST, Worker

QUIET = 0.9


class Stage:
    def __init__(self):
        self.steps, self.go = queue.Queue(), queue.Queue()
        self.worker = Worker("test", self._work)

    def _work(self):
        self.steps.put("early" if self.worker.early else "pass")
        if self.worker.early and self.go.get(timeout=30):
            self.steps.put("quiet" if self.worker.await_quiet() else "disturbed")

    def next(self):
        return self.steps.get(timeout=30)


@pytest.fixture
def stage():
    stage = Stage()
    stage.worker.thread.start()
    assert stage.next() == "pass"
    yield stage
    stage.worker.stop()
    stage.worker.thread.join()


@pytest.fixture
def early(stage):
    stage.worker.wake_when_quiet(QUIET, early=True)
    assert stage.next() == "early"
    return stage


def test_an_early_pass_that_sees_the_burst_out_is_the_only_one(early):
    early.go.put(True)
    assert early.next() == "quiet"
    assert not early.worker.is_due()


def test_the_usual_pass_follows_one_that_gives_up(early):
    early.go.put(False)
    assert early.next() == "pass"


def test_any_wake_disturbs_it(early):
    early.worker.wake(60)
    early.go.put(True)
    assert [early.next(), early.next()] == ["disturbed", "pass"]


def test_another_event_begins_another(early):
    early.worker.wake_when_quiet(QUIET, early=True)
    early.go.put(True)
    early.go.put(True)
    assert [early.next() for _ in range(3)] == ["disturbed", "early", "quiet"]


def test_a_storm_gets_only_a_few_and_the_next_burst_its_own(stage, monkeypatch):
    monkeypatch.setattr("hotplug.daemon.worker._LONGEST_BURST", 600)
    for _ in range(EARLY_PASSES_IN_A_BURST):
        stage.worker.wake_when_quiet(600, early=True)
        assert stage.next() == "early"
        stage.go.put(False)
    stage.worker.wake_when_quiet(QUIET / 3, early=True)
    assert stage.next() == "pass"
    stage.worker.wake_when_quiet(600, early=True)
    assert stage.next() == "early"
    stage.go.put(False)


def test_no_pass_is_early_unasked(stage):
    stage.worker.wake_when_quiet(QUIET / 10)
    assert stage.next() == "pass"
