"""Print the changes of `plan` and `run --once`."""

from collections.abc import Sequence

from hotplug.cli.render import dump, say, table
from hotplug.model.changes import Change
from hotplug.model.machine import CPU, MEMORY, PODS
from hotplug.model.node import UNPLUGGED, Reason
from hotplug.model.quantity import parse_whole
from hotplug.model.resources import describe_move
from hotplug.model.text import counted, human_bytes
from hotplug.reconcile.report import Report


def _values(change: Change) -> tuple[str, str]:
    exact = str(change.current), str(change.desired)
    in_bytes = change.field.startswith("memory.") or (
        change.kind == "node" and "." in change.field and not change.field.endswith((CPU, PODS))
    )
    if not in_bytes:
        return exact
    current, desired = (text if text == "max" else human_bytes(parse_whole(text)) for text in exact)
    return exact if current == desired else (current, desired)


def _headline(report: Report) -> str:
    node, before, actual = report.node, report.kubelet_size, report.actual
    if node is None:
        return "The Node cannot be read."
    if move := describe_move(before, actual):
        ways = {actual[name] > before[name] for name in (CPU, MEMORY) if actual[name] != before.get(name)}
        verb = "grown" if ways == {True} else "shrunk" if ways == {False} else "changed"
        return f"Node {node.name} has {verb} since its kubelet started: {move}"
    return f"Node {node.name} is the size that its kubelet measured."


def print_changes(changes: Sequence[Change]) -> None:
    rows, width = [], max((len(_values(change)[0]) for change in changes), default=0)
    for change in changes:
        on_node = change.kind == "node"
        current, desired = _values(change)
        field = change.field.replace(".", " ", 1) if on_node else change.field
        rows.append(("node" if on_node else change.name, field, f"{current:>{width}} → {desired}"))
    table(rows, indent=2)


def print_report(
    report: Report, *, json: bool, applied: bool, what_if: bool = False, by: str = "run --once"
) -> None:
    lost = [each for each in report.conditions if each.active and each.type == UNPLUGGED]
    fence = report.node.fence_kind if report.node else None
    if json:
        found = {"changes": report.changes, "skipped": report.skipped, "problems": report.problems}
        dump(found | {"fence": fence})
        return
    say(f"What if: {_headline(report)}" if what_if else _headline(report), bold=True)
    if report.changes:
        say()
        print_changes(report.changes)
    if report.skipped:
        say()
        say("Skipped:")
        table(((each.name, each.reason) for each in report.skipped), indent=2)
    if fence:
        say()
        say(f"The Node is fenced by a {fence}, until the kubelet has seen its new size.")
    for reason, message in [(c.type, c.message) for c in lost] + [
        (p.reason, p.message) for p in report.problems
    ]:
        say()
        say(f"{reason}: {message}", fg="yellow")
    say()
    count = counted(len(report.changes), "change")
    if not report.changes:
        paused = any(problem.reason is Reason.PAUSED for problem in report.problems)
        say("Nothing was changed." if applied else f"No changes pending{' while paused' * paused}.")
    elif applied:
        say(f"{count} applied.")
    else:
        say(f"{count} would follow." if what_if else f"{count} pending. `hotplug {by}` applies them.")
