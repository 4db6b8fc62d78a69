"""Pools on a simulated node with the real daemon, and what `status` and the Events then say."""

import json
import time
from contextlib import ExitStack

import pytest

from hotplug.model.vm import LoginRefusedError, MachineError
from hotplug.sim import Pod
from tests.integration.resizing import GIB, Resizer, Through
from tests.integration.rig import hotplug
from tests.integration.test_autoscale import Scaled, metric

EVERY_NODE = {"nodeSelector": {}}


class Pooled(Scaled):
    """Its node has no annotations."""

    def __init__(self, rig, stack):
        Resizer.__init__(self, rig, stack)
        self._stack = stack

    def apply(self, **spec):
        self.rig.api.apply_pool("workers", EVERY_NODE | spec)

    def wait_condition(self, kind, reason):
        def found():
            pool = self.rig.api.pools.get("workers").value
            wanted = {"type": kind, "reason": reason, "observedGeneration": pool["metadata"]["generation"]}
            return any(
                wanted.items() <= each.items() for each in pool.get("status", {}).get("conditions", ())
            )

        self.rig.wait_for(found, 30)

    def show(self, *words):
        return hotplug("status", *words, "--kubeconfig", self.rig.node.admin_kubeconfig).stdout


@pytest.fixture
def pooled(build):
    with ExitStack() as stack:
        yield Pooled(build(settings={"memory_zone": "online_movable"}), stack).start()


def wait_passes(pooled, autoscaler, seconds):
    since = time.time()
    pooled.rig.wait_for(lambda: metric(autoscaler, "last_pass_timestamp_seconds") > since + seconds, 30)


def test_a_pool_keeps_spare_room_and_its_status_is_written_only_when_it_changes(pooled):
    autoscaler, api = pooled.autoscaler(), pooled.rig.api
    pooled.apply(cpus={"max": 8}, spare={"cpus": 3})
    pooled.wait_idle((4, 2 * GIB))
    pooled.wait_condition("Provisioned", "Provisioned")
    assert pooled.rig.pods.add(Pod("big", {"cpu": "3"})).phase == "Running"
    pooled.wait_idle((7, 2 * GIB))
    pooled.rig.wait_for(lambda: api.pools.get("workers").value["status"]["total"]["cpus"] == 7)
    pooled.wait_condition("Provisioned", "Provisioned")
    api.requests.clear()
    wait_passes(pooled, autoscaler, 0.4)
    assert not [url for method, url in api.requests if method == "PATCH" and "resizepools" in url]
    assert metric(autoscaler, "growths_total", demand="spare room") == 2

    pooled.apply(cpus={"max": 8}, spare={"cpus": 1})
    pooled.rig.wait_for(lambda: pooled.record["desired"]["cpus"].get("shrink_at"), 30)
    fleet, one = pooled.show("--all-nodes"), pooled.show("sim")
    for text in ("workers", "up to 8 CPUs", "5 CPUs (", "to 5 CPUs in 9m"):
        assert (text in fleet, text in one) == (True, True), fleet + one
    assert "Succeeded, by hotplug autoscale, to 7 CPUs" in one
    found = json.loads(pooled.show("sim", "-o", "json"))["autoscaling"]
    assert (found["pools"], found["max"]["cpus"], found["desired_cpus"]["amount"]) == (["workers"], 8, 5)
    assert "in the pool workers" in pooled.call(cpus=8).warnings[0]


def test_with_no_definition_annotations_work_and_a_later_one_is_noticed(pooled):
    api = pooled.rig.api
    api.pools.defined = False
    api.fail(403, resource="resizepools")  # as for an account that was made before there were pools
    api.annotate("hotplug.internal/max-cpus", "4")
    pooled.autoscaler()
    pooled.rig.pods.add(Pod("big", {"cpu": "2"}))
    pooled.wait_idle((3, 2 * GIB))
    api.heal()
    api.pools.defined = True
    pooled.apply(cpus={"min": 4, "max": 8})
    pooled.wait_idle((4, 2 * GIB))


def test_a_status_that_the_api_server_fails_to_take_is_sent_again(pooled):
    pooled.rig.api.fail(500, 3, method="PATCH", resource="resizepools")
    pooled.apply(cpus={"max": 8})
    pooled.autoscaler()
    pooled.wait_condition("Ready", "AllNodesResizable")


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (MachineError("VM 7 is locked (backup), hunter2."), "the machine is locked"),
        (LoginRefusedError("hunter2 is wrong."), "refuses the login"),
    ],
)
def test_a_failure_has_its_cause_in_the_events_and_in_status(pooled, error, cause):
    def resize(*_, **__):
        raise error

    pooled.apply(cpus={"min": 3, "max": 8})
    pooled.autoscaler(driver=Through(pooled.hypervisor, resize=resize))
    told = [pooled.told("sim", reason)[0] for reason in ("AutoscaleFailed", "MachineResizeFailed")]
    pooled.rig.wait_for(lambda: pooled.record.get("failures"))
    shown = pooled.show("--all-nodes")
    assert "after 1 failed resize" in shown
    assert [(cause in each, "hunter2" in each) for each in (*told, shown)] == [(True, False)] * 3


def test_an_undone_shrink_says_who_and_why(pooled, logged):
    rig = pooled.rig

    def read(real, vm):
        if rig.state().get("shrink") and "late" not in rig.pods:
            rig.pods.add(Pod("late", {"cpu": "2"}))
            rig.wait_for(lambda: any(line["event"] == "cancelling the shrink" for line in logged))
        return real(vm)

    assert pooled.call(cpus=4).error is None
    pooled.apply(cpus={"min": 2, "max": 8}, shrinkAfter="200ms")
    pooled.autoscaler(driver=Through(pooled.hypervisor, read=read))
    assert pooled.told("sim", "ShrinkUndone")[0].endswith(
        "undone by hotplug autoscale: the resize was cancelled, as pod default/late needs the room."
    )
