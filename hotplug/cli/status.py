import click

from hotplug.cli.installed import as_installed
from hotplug.cli.options import Invocation, common
from hotplug.cli.render import dump, say, table
from hotplug.cli.report import print_changes
from hotplug.cli.wiring import Wiring
from hotplug.cluster.api import ApiError
from hotplug.cluster.client import all_nodes as list_nodes
from hotplug.model.text import counted, human_bytes
from hotplug.ops.status import Amounts, Status, from_node, local_status, remembered_status, remote_status
from hotplug.planning.node.waiting import SILENT_AFTER


@click.command()
@click.option("--all-nodes", "-A", is_flag=True, help="One row for each node. Needs an admin's kubeconfig.")
@common
def command(call: Invocation, *, all_nodes: bool) -> None:
    """Show a node's sizes, conditions, pending changes and last errors."""
    if all_nodes:
        fleet = [
            from_node(node)
            for node in sorted(
                list_nodes(Wiring(call.sysroot, call.settings).admin_api()), key=lambda n: n.name
            )
        ]
        if call.json:
            dump({"nodes": fleet})
        else:
            header = ("NODE", "ACTUAL", "STALE", "ADVERTISED", "STATE", "DAEMON", "HEARTBEAT")
            table(map(_row, fleet), header=header)
        return
    show = dump if call.json else _print
    with Wiring(call.sysroot, as_installed(call)) as wiring:
        cluster = wiring.any_cluster()
        try:
            node = cluster.fetch_node()
            local = wiring.is_this_machine(node)
            show(
                local_status(wiring.observer, wiring.one_shot, cluster, node)
                if local
                else remote_status(cluster, node)
            )
        except ApiError:
            if remembered := remembered_status(wiring.observer, cluster.node_name):
                show(remembered)
            raise


def _brief(amounts: Amounts | None) -> str:
    cpus, memory = (amounts.cpus, amounts.memory_bytes) if amounts else (None, None)
    parts = (counted(cpus, "CPU") if cpus else "", human_bytes(memory) if memory else "")
    return ", ".join(filter(None, parts)) or "-"


def _age(seconds: int | None) -> str:
    if seconds is None:
        return "unknown"
    shown = (
        f"{seconds}s" if seconds < 120 else f"{seconds // 60}m" if seconds < 7200 else f"{seconds // 3600}h"
    )
    return f"{shown} ago{' (silent)' * (seconds > SILENT_AFTER)}"


def _row(status: Status) -> tuple[str, ...]:
    flags = {"held": status.held, "paused": status.paused, "capped": status.cap, "shrinking": status.shrink}
    flags["fenced"] = bool(status.fence)
    words = [word for word, on in flags.items() if on] + [c.reason for c in status.conditions if c.status]
    return (
        status.node,
        *map(_brief, (status.actual, status.stale, status.advertised)),
        ",".join(words) or ("ok" if status.conditions else "-"),
        status.daemon_version or "-",
        _age(status.heartbeat_age_seconds),
    )


def _print(status: Status) -> None:
    daemon = f"hotplug {status.daemon_version}" if status.daemon_version else "no daemon has run"
    age = _age(status.heartbeat_age_seconds)
    say(f"Node {status.node}: kubelet {status.kubelet_version}, {daemon}, heartbeat {age}", bold=True)
    say()
    rows = [
        ("Actual", _brief(status.actual), "online in the machine"),
        ("Stale", _brief(status.stale), "measured by the kubelet at its start"),
        ("Advertised", _brief(status.advertised), "held by the policy" if status.held else "on the Node"),
        ("Accepted", _brief(status.accepted), "any less is an unplug"),
    ]
    if room := status.room_to_grow:
        rows.append(("Room to grow", counted(room.cpus or 0, "CPU"), "the hypervisor sets the memory limit"))
    if status.balloon_bytes:
        rows.append(("Balloon", human_bytes(status.balloon_bytes), "taken by the hypervisor"))
    if status.cap:
        rows.append(("Cap", _brief(status.cap), "from the cap file"))
    if shrink := status.shrink:
        stage = "prepared" if shrink.ready else "being prepared"
        offline = f"; offline: {shrink.offline}" if shrink.offline else ""
        rows.append(("Shrink", _brief(shrink.to), f"{stage}, undone at {shrink.deadline}{offline}"))
    table(rows, indent=2)

    say()
    for each in status.conditions:
        detail = f" ({each.reason}): {each.message}" if each.status else ""
        say(f"{each.type} is {each.status}{detail}", fg="yellow" if each.status else None)
    lost = status.pinned_containers_that_lost_cpus
    restart = status.last_restart
    notes = {
        "Paused": status.paused and "no change is made until the annotation is removed",
        "Fenced": status.fence and f"by a {status.fence}, until the kubelet has seen the new size",
        "Cordoned": status.cordoned_by_hotplug and "by hotplug, until HotUnplugDetected clears",
        "Arrived offline": status.offline_arrivals and f"{status.offline_arrivals}; run `hotplug online`",
        "A kubelet restart would refuse": ", ".join(status.refused_pods or ()),
        "Pinned containers that lost a CPU": ", ".join(f"{name} ({cpus})" for name, cpus in lost.items()),
        "Reserved CPUs that are gone": status.reserved_cpus_gone,
        "Last kubelet restart": restart and f"{restart.time}, {restart.message}",
    }
    for title, text in notes.items():
        if text:
            say(f"{title}: {text}")
    if status.changes is not None:
        say()
        say(f"{counted(len(status.changes), 'change')} pending:" if status.changes else "No changes pending.")
        print_changes(status.changes)
    if status.skipped:
        say("Skipped:")
        table(((each.name, each.reason) for each in status.skipped), indent=2)
    if status.errors:
        say()
        say("Last errors:")
        table(((each.time, each.message) for each in status.errors), indent=2)
