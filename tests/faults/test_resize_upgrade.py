"""Resizes that the first release has left unfinished.

Each line of the data file is a moment in a run of that release on the simulated node: its two annotations
as it wrote them, the request of the shrink that stood, and the machine's size.
"""

import json
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from hotplug.model.idset import IdSet
from hotplug.model.vm import VmChange, VmSize
from hotplug.sim import Pod
from tests.faults.test_resize import Trial
from tests.integration.resizing import GIB, RECORD, REQUEST
from tests.integration.rig import Rig
from tests.integration.test_autoscale import Scaled

MOMENTS = [
    json.loads(line)
    for line in Path(__file__).with_name("records_of_format_1.jsonl").read_text().splitlines()
]


def moments(*, by_autoscaler):
    return [each for each in MOMENTS if (each["resize_of"] == "autoscaler") == by_autoscaler]


def label(moment):
    unplug = "unplug" if "unplug" in moment.get("resize", "") else "no unplug"
    return (
        f"{moment['resize_of']}, {moment['machine'][0]} CPUs, {moment.get('shrink', 'no shrink')}, {unplug}"
    )


def restore(sim, moment):
    """Bring the node to that moment. Only the times and the boot are today's."""
    rig, (cpus, memory) = sim.rig, moment["machine"]

    def change(cpus, memory, slots=()):
        size = VmSize(cpus=cpus, memory_bytes=memory)
        sim.hypervisor.resize(None, VmChange(expected=sim.hypervisor.size, size=size, slots=IdSet.of(slots)))

    change(max(cpus, sim.size[0]), max(memory, sim.size[1]))
    if prepare := moment.get("prepare"):
        rig.from_laptop("online")
        today = {"boot": rig.machine.boot_id, "deadline": time.time() + 345}
        rig.api.annotate(REQUEST, json.dumps(prepare | today))
        rig.wait_for(lambda: rig.state().get("response", {}).get("deadline"), 30)
        if moment["shrink"] == "prepared":
            rig.api.annotate(REQUEST, None)
        change(cpus, memory, rig.machine.slots.dimms if memory < sim.size[1] else ())
    elif sim.size != (cpus, memory):
        assert sim.call(cpus=cpus, memory=memory).error is None
    if text := moment.get("resize"):
        rig.api.annotate(RECORD, json.dumps(json.loads(text) | {"renewed": time.time()}))


@pytest.mark.parametrize("moment", moments(by_autoscaler=False), ids=label)
def test_the_same_command_picks_it_up(moment):
    with Trial(moment["resize_of"]) as trial:
        restore(trial.sim, moment)
        assert trial.resize().error is None
        trial.assert_done()
        trial.sim.assert_let_go()


@pytest.mark.parametrize("moment", moments(by_autoscaler=True), ids=label)
def test_the_autoscaler_picks_it_up(moment):
    attempt = json.loads(moment["autoscaler"])["attempt"]
    grows = attempt["to"]["cpus"] > attempt["start"]["cpus"]
    with capture_logs() as logged, ExitStack() as stack:
        stack.callback(lambda: print(*logged, sep="\n"))
        rig = Rig(stack, cpus=attempt["start"]["cpus"])
        scaled = Scaled(rig, stack).start()
        if grows:
            rig.pods.add(Pod("big", requests={"cpu": "2200m"}))
        restore(scaled, moment)
        rig.api.annotate("hotplug.internal/autoscaler", moment["autoscaler"])
        scaled.autoscaler()
        # A shrink is undone, unless its unplug had begun.
        scaled.wait_idle((2 if "unplug" in moment.get("resize", "") else 3, 2 * GIB))
        scaled.assert_true_and_open()
        scaled.assert_let_go()
        rig.wait_for(lambda: "attempt" not in scaled.record)
        assert scaled.record["first"] == {"cpus": 2, "memory": 2 * GIB}
        assert not grows or rig.pods.get("big").phase == "Running"
