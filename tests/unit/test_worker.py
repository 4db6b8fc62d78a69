"""The worker's rehearsals. A quiet time of 1 s makes a lull of 50 ms; each step waits for the test's word."""

import queue

import pytest

from hotplug.daemon.worker import Worker

QUIET = 1.0


class Stage:
    def __init__(self):
        self.steps, self.go = queue.Queue(), queue.Queue()
        self.worker = Worker("test", self._work, rehearse=self._rehearse)

    def _work(self):
        self.steps.put("rehearsed pass" if self.worker.rehearsed else "pass")

    def _rehearse(self):
        self.steps.put("rehearsal")
        self.go.get(timeout=30)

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


def test_a_pass_follows_its_rehearsal(stage):
    stage.worker.wake_when_quiet(QUIET, rehearse=True)
    assert stage.next() == "rehearsal"
    stage.go.put(None)
    assert stage.next() == "rehearsed pass"


def test_any_wake_spoils_a_rehearsal(stage):
    stage.worker.wake_when_quiet(QUIET, rehearse=True)
    assert stage.next() == "rehearsal"
    stage.worker.wake()
    stage.go.put(None)
    assert stage.next() == "pass"


def test_an_event_during_a_rehearsal_brings_another(stage):
    stage.worker.wake_when_quiet(QUIET, rehearse=True)
    assert stage.next() == "rehearsal"
    stage.worker.wake_when_quiet(QUIET, rehearse=True)
    assert not stage.worker.rehearsed
    stage.go.put(None)
    assert stage.next() == "rehearsal"
    stage.go.put(None)
    assert stage.next() == "rehearsed pass"


def test_there_is_no_rehearsal_unasked(stage):
    stage.worker.wake_when_quiet(QUIET / 10)
    assert stage.next() == "pass"
