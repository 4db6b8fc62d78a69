"""Another machine's health, from what its daemon has put on the Node."""

import time

from hotplug.model.node import Node
from hotplug.model.state import Verdict
from hotplug.ops.doctor.cluster import of_conditions
from hotplug.ops.doctor.findings import Check, Finding, fail, ok, verdict_of
from hotplug.ops.doctor.machine import of_boot_memory, of_offline_parts
from hotplug.ops.doctor.shrinking import describe_floor
from hotplug.planning.node.waiting import daemon_state


def examine_node(node: Node) -> tuple[list[Check], Verdict]:
    state = node.current_state
    published = state.readiness.verdict if state and state.readiness else None
    checks = [Check("daemon", _daemon(node, has_verdict=published is not None))]
    if state and state.readiness and (limits := state.readiness.range):
        grow = f"it can shrink to {describe_floor(limits)}, and grow to {limits.max_cpus} CPUs."
        checks.append(Check("range", ok(grow)))
    if state and state.readiness and state.readiness.boot_memory:
        checks.append(Check("reboot", of_boot_memory(state.readiness.boot_memory)))
    if state and state.offline:
        checks.append(Check("offline-parts", of_offline_parts(state.offline, state.block_size)))
    if published and checks[0].finding.status == "ok":
        found = (
            ok(published.message) if published.reaches_scheduler else fail(published.message, published.cure)
        )
        conditions = Check("conditions", of_conditions(node))
        # The verdict may be some seconds older than the conditions.
        newer = published.reaches_scheduler and conditions.finding.status == "fail"
        return [*checks, Check("node-checks", found), conditions], verdict_of(
            [conditions]
        ) if newer else published
    unknown = checks[0].finding
    checks.append(Check("conditions", of_conditions(node)))
    if daemon_state(node, time.time()) == "running":
        return checks, Verdict(
            False, f"It cannot be told from here what a hot-add would do: {unknown.detail}", unknown.cure
        )
    return checks, verdict_of(checks)


def _daemon(node: Node, *, has_verdict: bool) -> Finding:
    there = f"Run `hotplug doctor` on {node.name} itself."
    start = "Run `systemctl start hotplug` there."
    if namespace := node.pod.partition("/")[0]:
        there = start = f"See `kubectl get pods -n {namespace} --field-selector spec.nodeName={node.name}`."
    match daemon_state(node, time.time()):
        case "none":
            return fail(
                f"no daemon has run on {node.name}.", "Install the chart, or run `hotplug install` there."
            )
        case "stopped":
            return fail(f"the daemon on {node.name} has been stopped.", start)
        case "silent":
            return fail(f"the daemon on {node.name} has stopped reporting.", there)
        case _ if not has_verdict:
            return fail(f"the daemon on {node.name} has published no verdict, and may be too old to.", there)
        case _:
            return ok(f"the daemon on {node.name} is reporting.")
