import sys
import time
from dataclasses import replace

import click

from hotplug.cli import status_resizing
from hotplug.cli.installed import as_installed
from hotplug.cli.options import CHANGES_PENDING, Invocation, common, takes_node
from hotplug.cli.render import dump, say, table
from hotplug.cli.report import print_grouped_changes, print_kept, print_reasons
from hotplug.cli.wiring import Wiring
from hotplug.cluster.api import ApiError
from hotplug.cluster.client import all_nodes as list_nodes
from hotplug.model.memory import SizeRange
from hotplug.model.node import Node, Reason
from hotplug.model.preview import Amounts
from hotplug.model.text import counted, human_bytes, span
from hotplug.ops.resizing_status import autoscaling, resize_state
from hotplug.ops.status import Status, from_node, local_status, remembered_status, remote_status
from hotplug.planning.node.waiting import SILENT_AFTER
from hotplug.planning.problems import ORDER_UNKNOWN

_BLIND = (Reason.RUNTIME_UNAVAILABLE, Reason.CONTAINERS_UNCHECKED)


@click.command()
@click.option("--all-nodes", "-A", is_flag=True, help="One row for each node. Needs an admin's kubeconfig.")
@click.option("--selector", "-l", metavar="LABELS", help="Only the nodes that match. Implies --all-nodes.")
@click.option("--exit-code", is_flag=True, help="Exit 3 if a node is unwell.")
@takes_node
@common
def command(call: Invocation, *, all_nodes: bool, selector: str | None, exit_code: bool) -> None:
    """Show a node's sizes, pool, resize, conditions, pending changes and last errors."""
    many = all_nodes or selector is not None
    if many and click.get_current_context().params["node"]:
        raise click.UsageError("Give a NODE, or --all-nodes or --selector, but not both.")
    shown = _show_fleet(call, selector or "") if many else [_show_node(call)]
    if exit_code and not (shown and all(status.well for status in shown)):
        sys.exit(CHANGES_PENDING)


def _show_fleet(call: Invocation, selector: str) -> list[Status]:
    nodes = list_nodes(Wiring(call.sysroot, call.settings).admin_api(), selector)
    fleet = [_with_resizing(from_node(node), node) for node in sorted(nodes, key=lambda node: node.name)]
    if call.json:
        dump({"nodes": fleet})
    else:
        table(
            map(_row, fleet),
            header=("NODE", "ACTUAL", "STALE", "ADVERTISED", "RANGE", "STATE", "DAEMON", "HEARTBEAT"),
        )
        status_resizing.print_fleet(fleet)
    if not fleet:
        say("No node matches.", fg="yellow", err=True)
    return fleet


def _show_node(call: Invocation) -> Status:
    show = dump if call.json else _print
    with Wiring(call.sysroot, as_installed(call)) as wiring:
        cluster = wiring.any_cluster(reporting=True)
        try:
            node = cluster.fetch_node()
            if wiring.is_this_machine(node):
                status = local_status(wiring.observer, wiring.one_shot, cluster, node)
            else:
                status = remote_status(cluster, node)
        except ApiError:
            if remembered := remembered_status(wiring.observer, cluster.node_name):
                show(remembered)
            raise
    status = _with_resizing(status, node)
    show(status)
    return status


def _with_resizing(status: Status, node: Node) -> Status:
    now = time.time()
    return replace(status, resize=resize_state(node, now), autoscaling=autoscaling(node, now))


def _brief(amounts: Amounts | None) -> str:
    cpus, memory = (amounts.cpus, amounts.memory_bytes) if amounts else (None, None)
    parts = (counted(cpus, "CPU") if cpus else "", human_bytes(memory) if memory else "")
    return ", ".join(filter(None, parts)) or "-"


def _range(limits: SizeRange | None) -> str:
    if limits is None:
        return "-"
    memory = f", from {human_bytes(limits.min_memory_bytes)}" if limits.min_memory_bytes else ""
    return f"{limits.min_cpus}-{limits.max_cpus} CPUs{memory}"


def _age(seconds: int | None) -> str:
    if seconds is None:
        return "unknown"
    return f"{span(seconds)} ago{' (silent)' if seconds > SILENT_AFTER else ''}"


def _row(status: Status) -> tuple[str, ...]:
    flags = {"held": status.held, "paused": status.paused, "capped": status.cap, "shrinking": status.shrink}
    flags["fenced"] = bool(status.fence)
    blocked = status.daemon == "running" and status.hot_add and not status.hot_add.reaches_scheduler
    flags |= {
        "parts-offline": bool(status.offline_memory_bytes or status.offline.cpus),
        "pods-do-not-fit": bool(status.refused_pod_count),
        "no-policy": status.hold_policy == "none",
        "hot-add-blocked": bool(blocked),
        f"daemon-{status.daemon}": status.daemon in ("stopped", "silent"),
        "no-daemon": status.daemon == "none" and bool(status.conditions),
    }
    words = [word for word, on in flags.items() if on] + [c.reason for c in status.conditions if c.status]
    return (
        status.node,
        *map(_brief, (status.actual, status.stale, status.advertised)),
        _range(status.range),
        ",".join(words) or ("ok" if status.conditions else "-"),
        status.daemon_version or "-",
        _age(status.heartbeat_age_seconds),
    )


def _print(status: Status) -> None:
    daemon = f"hotplug {status.daemon_version}" if status.daemon_version else "no daemon has run"
    if status.pod:
        daemon += f" in the pod {status.pod}"
    if status.daemon == "stopped":
        daemon += " (stopped)"
    age = _age(status.heartbeat_age_seconds)
    say(f"Node {status.node}: kubelet {status.kubelet_version}, {daemon}, heartbeat {age}", bold=True)
    say()
    rows = [
        ("Actual", _brief(status.actual), "online in the machine"),
        ("Stale", _brief(status.stale), "measured by the kubelet at its start"),
        ("Advertised", _brief(status.advertised), "held by the policy" if status.held else "on the Node"),
        ("Accepted", _brief(status.accepted), "any less is an unplug"),
    ]
    if limits := status.range:
        slots = "" if limits.free_slots is None else f"{counted(limits.free_slots, 'DIMM slot')} free; "
        floor = _brief(Amounts(limits.min_cpus, limits.min_memory_bytes))
        rows.append(("Can shrink to", floor, "what the guest is likely to let go"))
        rows.append(
            ("Can grow to", counted(limits.max_cpus, "CPU"), f"{slots}the hypervisor limits the memory")
        )
    if status.balloon_bytes:
        rows.append(("Balloon", human_bytes(status.balloon_bytes), "taken by the hypervisor"))
    if status.cap:
        rows.append(("Cap", _brief(status.cap), "from the cap file"))
    if shrink := status.shrink:
        stage = "prepared" if shrink.ready else "being prepared"
        if shrink.resized_by:
            stage += f" for a resize by {shrink.resized_by}"
        offline = f"; offline: {shrink.offline}" if shrink.offline else ""
        rows.append(("Shrink", _brief(shrink.to), f"{stage}, undone at {shrink.deadline}{offline}"))
    table(rows, indent=2)
    status_resizing.print_node(status)

    say()
    for each in status.conditions:
        detail = f" ({each.reason}): {each.message}" if each.status else ""
        say(f"{each.type} is {each.status}{detail}", fg="yellow" if each.status else None)
    # Only a running daemon keeps a condition's message true.
    told = {each.reason for each in status.conditions if each.status and status.daemon == "running"}
    for problem in status.problems or ():
        if problem.reason not in told:
            say(f"{problem.reason}: {problem.message}", fg="yellow")
    if status.daemon == "running" and (verdict := status.hot_add):
        say(f"{verdict.message} {verdict.cure}".strip(), fg=None if verdict.reaches_scheduler else "yellow")
    if status.reboot_problem:
        say(status.reboot_problem, fg="yellow")
    size = f" ({human_bytes(status.offline_memory_bytes)})" if status.offline_memory_bytes else ""
    wake = f"`hotplug {'shrink abort' if status.shrink else 'online --all'}` brings that up"
    if status.shrink and status.shrink.resized_by:
        wake = "that resize will unplug it"
    lost = status.pinned_containers_that_lost_cpus
    restart = status.last_restart
    notes = {
        "Paused": status.paused and "no change is made until the annotation is removed",
        "Fenced": status.fence and f"by a {status.fence}, until the kubelet has seen the new size",
        "Proof of a raise": status.proof and f"by the {status.proof.by}. {status.proof.message}",
        "Cordoned": status.cordoned_by_hotplug and "by hotplug, until HotUnplugDetected clears",
        "Arrived offline": status.offline_arrivals and f"{status.offline_arrivals}; run `hotplug online`",
        "Plugged in but offline": status.offline - status.offline_arrivals
        and f"{status.offline}{size}; {wake}",
        "A kubelet restart would refuse": status.refused_pods
        and f"{', '.join(status.refused_pods)}.{ORDER_UNKNOWN * status.refused_pods_may_differ}",
        "Pinned containers that lost a CPU": ", ".join(f"{name} ({cpus})" for name, cpus in lost.items()),
        "Reserved CPUs that are gone": status.reserved_cpus_gone,
        "Last kubelet restart": restart and f"{restart.time}, {restart.message}",
    }
    for title, text in notes.items():
        if text:
            say(f"{title}: {text}")
    print_kept(status.kept, total=status.kept_count, verbose=False)
    if status.changes is not None:
        say()
        if any(problem.reason in _BLIND for problem in status.problems or ()):
            say("Containers may need changes that cannot be seen now.", fg="yellow")
        elif not status.changes:
            say("No changes pending.")
        if status.changes:
            say(f"{counted(len(status.changes), 'change')} pending:")
        print_grouped_changes(status.changes)
    if status.skipped:
        say("Skipped:")
        print_reasons(status.skipped, verbose=False)
    if status.errors:
        say()
        say("Last errors:")
        table(((each.time, each.message) for each in status.errors), indent=2)
