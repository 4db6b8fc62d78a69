"""`--dry-run`: one pass that only reads."""

import threading
import time
from contextlib import closing
from dataclasses import replace

from hotplug.cluster.api import Api
from hotplug.planning.autoscaling.plan import Plan, plan
from hotplug.planning.autoscaling.snapshot import Policy
from hotplug.resize.autoscale.machines import Surveyor
from hotplug.resize.autoscale.view import ClusterView
from hotplug.resize.hypervisors import FIND_TIMEOUT, Hypervisor


def preview(api: Api, hypervisors: list[Hypervisor], policy: Policy) -> Plan:
    """It cannot wait for a node to stay idle, so it plans as if each had been as it is for long enough."""
    view, answered = ClusterView(api), threading.Event()
    view.refresh()
    nodes = view.nodes.items() or []
    expected = sum(bool(each.scaling and each.scaling.node) for each in nodes)
    with closing(Surveyor(hypervisors, answered.set, patience=FIND_TIMEOUT / 2)) as surveyor:
        while True:
            answered.clear()
            inventory = surveyor.inventory(nodes)
            if len(inventory.machines) + len(inventory.problems) == expected or not answered.wait(
                FIND_TIMEOUT
            ):
                break
        inventory = surveyor.inventory(nodes)
    return plan(view.snapshot(time.time(), nodes, inventory), replace(policy, shrink_after=0), {})
