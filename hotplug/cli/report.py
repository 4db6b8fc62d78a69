"""Print changes, one by one or in groups, and the report of a command that makes them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from hotplug.cli.render import dump, say, table
from hotplug.model.changes import Change, KeptLimit, Skipped
from hotplug.model.fence import FenceKind
from hotplug.model.machine import CPU, PODS
from hotplug.model.node import UNPLUGGED, Problem, Reason
from hotplug.model.preview import ConditionStatus
from hotplug.model.quantity import parse_whole
from hotplug.model.text import counted, human_bytes, some
from hotplug.reconcile.report import Report

MOST_GROUPS = 6


def _values(change: Change) -> tuple[str, str]:
    exact = str(change.current), str(change.desired)
    in_bytes = change.field.startswith("memory.") or (
        change.kind == "node" and "." in change.field and not change.field.endswith((CPU, PODS))
    )
    if not in_bytes:
        return exact
    current, desired = (text if text == "max" else human_bytes(parse_whole(text)) for text in exact)
    return exact if current == desired else (current, desired)


def shown_limit(limit: int | str) -> str:
    return human_bytes(limit) if isinstance(limit, int) else limit


def print_changes(changes: Sequence[Change]) -> None:
    rows, width = [], max((len(_values(change)[0]) for change in changes), default=0)
    for change in changes:
        on_node = change.kind == "node"
        current, desired = _values(change)
        field = change.field.replace(".", " ", 1) if on_node else change.field
        rows.append(("node" if on_node else change.name, field, f"{current:>{width}} → {desired}"))
    table(rows, indent=2)


def replica_key(container: str) -> tuple[str, str]:
    """Replicas share a namespace and a container's name."""
    return container.partition("/")[0], container.rpartition("/")[2]


def group_name(containers: Sequence[str]) -> str:
    """`shop/web-*/app (27)`"""
    if len(containers) == 1:
        return containers[0]
    namespace, container = replica_key(containers[0])
    # The words of the pods' names, each but for its last.
    columns = zip(
        *(name.partition("/")[2].rpartition("/")[0].split("-")[:-1] for name in containers), strict=False
    )
    shared = [words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns)]
    return f"{namespace}/{'-'.join([*shared, '*'])}/{container} ({len(containers)})"


def print_grouped_changes(changes: Sequence[Change]) -> None:
    """Replicas with the same changes share their lines, and only the largest groups are shown."""
    by_container: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        if change.kind == "container":
            by_container[change.name].append(replace(change, name=""))
    groups: dict[object, list[str]] = defaultdict(list)
    for name in sorted(by_container):
        groups[replica_key(name), tuple(by_container[name])].append(name)
    shown = sorted(groups.values(), key=len, reverse=True)[:MOST_GROUPS]
    lines = [change for change in changes if change.kind != "container"]
    for names in shown:
        lines += [replace(change, name=group_name(names)) for change in by_container[names[0]]]
    print_changes(lines)
    if rest := len(by_container) - sum(map(len, shown)):
        say(f"  and {counted(rest, 'more container')}")


def print_reasons(skipped: Sequence[Skipped], *, verbose: bool) -> None:
    if verbose:
        table(((each.name, each.reason) for each in skipped), indent=2)
        return
    groups: dict[str, list[str]] = defaultdict(list)
    for each in skipped:
        groups[each.reason].append(each.name)
    shown = list(groups.items())[:MOST_GROUPS]
    for reason, names in shown:
        say(f"  {some(names, 2)}: {reason}")
    if rest := len(skipped) - sum(len(names) for _, names in shown):
        say(f"  and {rest} more")


def print_kept(kept: Sequence[KeptLimit], *, total: int, verbose: bool) -> None:
    """`total` may be more than were told."""
    if not total:
        return
    say()
    say("Limits kept on purpose, until their containers restart:")
    groups: dict[object, list[KeptLimit]] = defaultdict(list)
    for each in kept:
        groups[each if verbose else (replica_key(each.name), replace(each, name=""))].append(each)
    shown = list(groups.values())[: None if verbose else MOST_GROUPS]
    for group in shown:
        first, name = group[0], group_name([each.name for each in group])
        limits = f"stays at {shown_limit(first.current)}, not {shown_limit(first.desired)}"
        say(f"  {name}: {first.field} {limits}: {first.reason}")
    if rest := total - sum(map(len, shown)):
        say(f"  and {rest} more")


def print_findings(
    fence: FenceKind | None, conditions: Iterable[ConditionStatus], problems: Iterable[Problem]
) -> None:
    if fence:
        say()
        say(f"The Node is fenced by a {fence}, until the kubelet has seen its new size.")
    lost = [(each.type, each.message) for each in conditions if each.status and each.type == UNPLUGGED]
    for reason, message in lost + [(each.reason, each.message) for each in problems]:
        say()
        say(f"{reason}: {message}", fg="yellow")


def print_report(report: Report, *, json: bool, applied: bool, by: str = "run --once") -> None:
    fence = report.node.fence_kind if report.node else None
    if json:
        found = {"changes": report.changes, "skipped": report.skipped, "problems": report.problems}
        dump(found | {"kept": report.kept, "fence": fence})
        return
    say(report.headline, bold=True)
    if report.changes:
        say()
        print_changes(report.changes)
    print_kept(report.kept, total=len(report.kept), verbose=True)
    if report.skipped:
        say()
        say("Skipped:")
        print_reasons(report.skipped, verbose=True)
    print_findings(fence, map(ConditionStatus.of, report.conditions), report.problems)
    say()
    count = counted(len(report.changes), "change")
    if not report.changes:
        paused = any(problem.reason is Reason.PAUSED for problem in report.problems)
        say("Nothing was changed." if applied else f"No changes pending{' while paused' if paused else ''}.")
    else:
        say(f"{count} applied." if applied else f"{count} pending. `hotplug {by}` applies them.")
