"""Print a dry run: the answer first, and then the changes behind it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hotplug.cli.render import dump, say, table
from hotplug.cli.report import (
    MOST_GROUPS,
    group_name,
    print_changes,
    print_findings,
    print_grouped_changes,
    print_kept,
    print_reasons,
    replica_key,
    shown_limit,
)
from hotplug.model.machine import CPU, MEMORY
from hotplug.model.node import Reason
from hotplug.model.pod import SWAP_MAX
from hotplug.model.preview import FallingSwapLimit, Preview
from hotplug.model.resources import describe, describe_move
from hotplug.model.text import counted, human_bytes, some


def show_preview(preview: Preview, *, json: bool, by: str) -> None:
    """For the --dry-run of a command that acts, which lists every line."""
    if json:
        dump(preview)
    else:
        print_preview(preview, verbose=True, by=by)


def print_preview(preview: Preview, *, verbose: bool, by: str | None, pending_pods: str = "") -> None:
    """`by` is the command that would apply it. None leaves that to the daemon."""
    say(preview.summary, bold=True)
    say()
    answer = {
        "Allocatable": _allocatable(preview),
        "Containers": "; ".join(_containers(preview)) or "nothing to change",
        "Running pods": _running_pods(preview, verbose=verbose),
        "Pending pods": pending_pods,
    }
    table(((title, text) for title, text in answer.items() if text), indent=2)
    _print_changes(preview, verbose=verbose)
    if preview.falling_swap_limits:
        _heading("Swap limits that fall:")
        _print_swap(preview.falling_swap_limits, verbose=verbose)
    print_kept(preview.kept, total=preview.counts.kept, verbose=verbose)
    unchanged = preview.unchanged if verbose or preview.what_if or preview.changes else ()
    if preview.skipped or unchanged:
        _heading("Left alone:")
        print_reasons((*preview.skipped, *unchanged), verbose=verbose)
    print_findings(preview.fence, preview.conditions, preview.problems)
    say()
    say(_last_line(preview, by))
    if preview.truncated:
        say("The daemon has cut these lists to fit on the Node, but its counts are whole.", fg="yellow")
    elif preview.counts.changed_containers > 1 and not verbose:
        say("--verbose lists every line.")


def _heading(text: str) -> None:
    say()
    say(text)


def _allocatable(preview: Preview) -> str:
    before, after = preview.sizes.allocatable, preview.sizes.target_allocatable
    present = " and ".join(describe(name, before[name]) for name in (CPU, MEMORY) if name in before)
    return describe_move(before, after) or f"stays at {present}"


def _containers(preview: Preview) -> Iterator[str]:
    counts = preview.counts
    if counts.changed_containers:
        kinds = {"new OOM score": counts.oom_scores, "lower swap limit": counts.falling_swap_limits}
        details = " and ".join(counted(count, kind) for kind, count in kinds.items() if count)
        yield f"{counts.changed_containers} would change" + (f", with {details}" if details else "")
    if counts.kept:
        yield f"{counted(counts.kept, 'limit')} kept on purpose"
    if counts.left_alone:
        yield f"{counts.left_alone} left alone"


def _running_pods(preview: Preview, *, verbose: bool) -> str:
    count, names = preview.counts.refused_pods, preview.refused_pods
    if not count:
        return "all fit"
    which = some(names, len(names) if verbose else 5)
    doubt = ", or others as old" if preview.refused_pods_may_differ else ""
    return f"{count} would no longer fit: {which}{doubt}"


def _print_changes(preview: Preview, *, verbose: bool) -> None:
    shown_below = set() if verbose else {(each.name, SWAP_MAX) for each in preview.falling_swap_limits}
    if changes := [each for each in preview.changes if (each.name, each.field) not in shown_below]:
        _heading("Changes:")
        (print_changes if verbose else print_grouped_changes)(changes)


def _print_swap(limits: Sequence[FallingSwapLimit], *, verbose: bool) -> None:
    """Those that use the most swap come first, and a group shows the most that any of it uses."""
    groups: dict[object, list[FallingSwapLimit]] = defaultdict(list)
    for each in sorted(limits, key=lambda each: (-each.in_use_bytes, -(each.peak_bytes or 0), each.name)):
        groups[each.name if verbose else (replica_key(each.name), each.current, each.desired)].append(each)
    shown = list(groups.values())[: None if verbose else MOST_GROUPS]
    rows = [
        (
            group_name([each.name for each in group]),
            f"{shown_limit(group[0].current)} → {shown_limit(group[0].desired)}",
            _most([each.in_use_bytes for each in group]),
            _most([each.peak_bytes for each in group]),
        )
        for group in shown
    ]
    table(rows, header=("CONTAINER", "LIMIT", "IN USE", "PEAK"), indent=2)
    if rest := len(limits) - sum(map(len, shown)):
        say(f"  and {rest} more, which use no more swap than these")


def _most(amounts: Sequence[int | None]) -> str:
    known = [amount for amount in amounts if amount is not None]
    if not known:
        return "unknown"
    return f"{'up to ' if min(known) < max(known) else ''}{human_bytes(max(known))}"


def _last_line(preview: Preview, by: str | None) -> str:
    count = counted(preview.counts.changes, "change")
    if not preview.counts.changes:
        paused = any(problem.reason is Reason.PAUSED for problem in preview.problems)
        when = " while paused" if paused else ""
        return f"No changes {'would follow' if preview.what_if else 'pending'}{when}."
    if preview.what_if:
        return f"{count} would follow. Nothing was changed."
    return f"{count} pending. {f'`hotplug {by}`' if by else 'The daemon'} applies them."
