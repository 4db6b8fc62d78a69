"""Every decision of the containers' loop, as pure functions.

The kubelet works out each container's OOM score and swap limit from the size that it measured at start,
so a resize leaves them stale. Read in this order: `snapshot` is what a pass has seen, `corrections` says
what each container should have, `plan` orders that into `steps`, and `outcome` says what the steps' results
mean for the next pass. `hotplug.reconcile.containers` does the reading and writing.
"""
