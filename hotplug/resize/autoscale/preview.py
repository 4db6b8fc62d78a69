"""`--dry-run`: one pass that only reads."""

from contextlib import closing

from hotplug.cluster.api import Api
from hotplug.cluster.clock import ClusterClock
from hotplug.cluster.worker import Worker
from hotplug.planning.autoscaling.plan import Plan, plan
from hotplug.planning.autoscaling.snapshot import Policy
from hotplug.planning.pools.membership import assign
from hotplug.resize.autoscale.inventory import InventoryReader
from hotplug.resize.autoscale.view import ClusterView
from hotplug.resize.hypervisors import Hypervisor
from hotplug.resize.poller import ANSWER_TIMEOUT

_LOOK_AGAIN = 0.05


def preview(api: Api, hypervisors: list[Hypervisor], policy: Policy) -> Plan:
    """Every timer starts now, so no shrink is due. The desired sizes say when one would be."""
    view, clock = ClusterView(api), ClusterClock(api.server_time)
    view.refresh()
    nodes = assign(view.nodes.items() or [], view.pools.items() or [], clock.now())
    expected = sum(bool(each.policy and each.scaling.node) for each in nodes)

    def look() -> float:
        inventory = reader.read(nodes)
        if len(inventory.machines) + len(inventory.problems) == expected:
            worker.stop()
        return 1

    worker = Worker("preview", look)
    reader = InventoryReader(
        hypervisors, clock, duplicate_uuid_wait=ANSWER_TIMEOUT / 2, changed=lambda: worker.wake(_LOOK_AGAIN)
    )
    with closing(reader.machines):
        worker.run()
        snapshot = view.snapshot(clock.now(), nodes, reader.read(nodes))
    return plan(snapshot, policy, {})
