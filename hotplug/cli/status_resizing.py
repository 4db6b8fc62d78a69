"""The part of `hotplug status` that is about resizes and the autoscaler."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from hotplug.cli.render import say, table
from hotplug.model.quantity import format_milli
from hotplug.model.text import counted, human_bytes, span
from hotplug.ops.resizing_status import Autoscaling, DesiredAmount, ResizeState
from hotplug.ops.status import Status
from hotplug.planning.autoscaling.messages import as_state

_OVERDUE = 60


def print_fleet(fleet: Sequence[Status]) -> None:
    """A table of its own, for the nodes of which there is something to say."""
    shown = [each for each in fleet if each.autoscaling or (each.resize and _is_open(each.resize))]
    if not shown:
        return
    say()
    table(map(_row, shown), header=("NODE", "POOL", "ALLOWED", "DESIRED", "RESIZE", "NEXT SHRINK"))
    for each in shown:
        for text in _troubles(each.autoscaling) if each.autoscaling else ():
            say(f"{each.node}: {text}", fg="yellow")


def print_node(status: Status) -> None:
    rows, scaled = [], status.autoscaling
    if scaled:
        pool = ", ".join(scaled.pools) or "none; its annotations give the range"
        allowed = _allowed(scaled)
        rows += [("Pool", pool), ("Allowed", allowed and f"{allowed}, as the hypervisor counts")]
        rows += [("Spare room", _spare(scaled))]
        rows += [("Desired", _desired(scaled)), ("Next shrink", _next_shrink(scaled))]
    if resize := status.resize:
        when = "" if resize.under_way else f", {span(-_seconds_until(resize.updated))} ago"
        cause = f": {resize.cause or resize.reason}" if resize.reason else ""
        rows.append(("Resize" if _is_open(resize) else "Last resize", f"{_resize(resize)}{when}{cause}"))
    if rows:
        say()
        table((row for row in rows if row[1]), indent=2)
    for text in _troubles(scaled) if scaled else ():
        say(text, fg="yellow")


def _row(status: Status) -> tuple[str, ...]:
    scaled, resize = status.autoscaling, status.resize
    cells = (
        ",".join(scaled.pools) if scaled else "",
        _allowed(scaled) if scaled else "",
        _desired(scaled) if scaled else "",
        _resize(resize) if resize and _is_open(resize) else "",
        _next_shrink(scaled) if scaled else "",
    )
    return status.node, *(cell or "-" for cell in cells)


def _is_open(resize: ResizeState) -> bool:
    return resize.under_way or resize.abandoned


def _resize(resize: ResizeState) -> str:
    target, text = resize.target, f"{resize.phase}, by {resize.by}"
    if target and target.cpus and target.memory_bytes:
        text += f", to {counted(target.cpus, 'CPU')} and {human_bytes(target.memory_bytes)}"
    return f"{text}; abandoned" if resize.abandoned else text


def _allowed(scaled: Autoscaling) -> str:
    parts = []
    if most := scaled.max.cpus:
        least = f"{scaled.min.cpus} to" if scaled.min.cpus else "up to"
        parts.append(f"{least} {counted(most, 'CPU')}")
    if most := scaled.max.memory_bytes:
        least = f"{human_bytes(scaled.min.memory_bytes)} to" if scaled.min.memory_bytes else "up to"
        parts.append(f"{least} {human_bytes(most)}")
    return ", ".join(parts)


def _spare(scaled: Autoscaling) -> str:
    cpu, memory = scaled.spare_millicores, scaled.spare_memory_bytes
    cpus = f"{format_milli(cpu)} CPU" if cpu % 1000 else counted(cpu // 1000, "CPU")
    return ", ".join(text for text, amount in ((cpus, cpu), (human_bytes(memory), memory)) if amount)


def _goals(scaled: Autoscaling) -> Iterator[tuple[str, DesiredAmount]]:
    if (cpus := scaled.desired_cpus) and scaled.max.cpus:
        yield counted(cpus.amount, "CPU"), cpus
    if (memory := scaled.desired_memory_bytes) and scaled.max.memory_bytes:
        yield human_bytes(memory.amount), memory


def _desired(scaled: Autoscaling) -> str:
    return ", ".join(f"{amount} ({goal.decided_by})" for amount, goal in _goals(scaled))


def _next_shrink(scaled: Autoscaling) -> str:
    return ", ".join(
        f"to {amount} {_when(goal.shrink_at)}" for amount, goal in _goals(scaled) if goal.shrink_at
    )


def _when(stamp: str) -> str:
    if (seconds := _seconds_until(stamp)) > 0:
        return f"in {span(seconds)}"
    return "now" if seconds > -_OVERDUE else f"overdue by {span(-seconds)}"


def _seconds_until(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp() - time.time()


def _troubles(scaled: Autoscaling) -> Iterator[str]:
    if backoff := scaled.backoff:
        left, failures = span(_seconds_until(backoff.until)), counted(backoff.failures, "failed resize")
        yield f"In backoff for another {left}, after {failures}: {backoff.cause or backoff.reason}"
    elif scaled.blocked:
        yield f"Held back: it is {as_state(scaled.blocked)}. {scaled.error or ''}".rstrip()
