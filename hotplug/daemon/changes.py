"""The log's account of what a pass has changed, or in a dry run would change, and what it left alone."""

import math
from collections import Counter
from collections.abc import Sequence

import structlog

from hotplug.model.changes import Change, Skipped

_MOST_CONTAINER_LINES = 10

log = structlog.get_logger()


def log_changes(changes: Sequence[Change], skipped: Sequence[Skipped], *, dry_run: bool) -> None:
    """One line for each thing changed, or one for all of many containers."""
    grouped: dict[tuple[str, str], dict[str, str]] = {}
    for change in changes:
        fields = grouped.setdefault((change.kind, change.name), {})
        fields[change.field] = f"{change.current} -> {change.desired}"
    event = "would change" if dry_run else "changed"
    containers = [fields for (kind, _), fields in grouped.items() if kind == "container"]
    many = len(containers) > _MOST_CONTAINER_LINES
    for (kind, name), fields in grouped.items():
        # A dry run finds the same changes at every pass, and an exec probe the same old score.
        may_repeat = dry_run or kind == "container"
        (log.debug if many else log.info)(event, kind=kind, name=name, fields=fields, once=may_repeat)
    if many:
        counts = dict(Counter(field for fields in containers for field in fields))
        log.info(event, kind="containers", count=len(containers), fields=counts, once=hash(tuple(changes)))
    for each in skipped:
        log.info("skipped", name=each.name, reason=each.reason, once=each.reason, repeat_after=math.inf)
