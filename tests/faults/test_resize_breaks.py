"""The referee of the schedules with resizes can fail."""

import msgspec
import pytest

from tests.faults import resizing
from tests.faults.fence_referee import Violation
from tests.faults.schedule import Step, play
from tests.faults.seams import GatedApi, Seams


class HidesTheUnplug(GatedApi):
    """The daemon cannot tell from the record that an unplug has begun."""

    def request(self, method, path, *, body=None, **options):
        if method == "PATCH":
            body = msgspec.json.decode(
                msgspec.json.encode(body).decode().replace(r"\"unplug\":", r"\"hidden\":")
            )
        return super().request(method, path, body=body, **options)


def abort_during_a_late_unplug(seams):
    one_cpu_less, late = 11, 0
    with resizing.ResizingTrial(seams=seams) as trial:
        trial.start_daemon()
        steps = [Step("settle"), Step("spoil_change", late), Step("resize", one_cpu_less)]
        play(trial, steps, actions=resizing.ACTIONS)
        trial.resizes[0][0].join()
        assert trial.hypervisor.late
        play(trial, [Step("anothers_abort"), Step("settle")], actions=resizing.ACTIONS)
    return trial


def test_an_abort_during_a_late_unplug_breaks_no_rule():
    assert abort_during_a_late_unplug(Seams()).referee.applied["a late unplug landed"] == 1


def test_a_record_that_hides_its_unplug_gets_the_node_raised():
    with pytest.raises(Violation, match=r"can still land|no standing shrink"):
        abort_during_a_late_unplug(Seams(api=HidesTheUnplug))
