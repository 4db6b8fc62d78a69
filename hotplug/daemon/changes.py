"""The log's account of what a pass has changed, or in a dry run would change, and what it left alone."""

import math
from collections import Counter
from collections.abc import Sequence

import structlog

from hotplug.daemon.recorder import EventRecorder
from hotplug.model.changes import Change, Skipped

_MOST_CONTAINER_LINES = 10

log = structlog.get_logger()


def log_changes(
    changes: Sequence[Change], skipped: Sequence[Skipped], recorder: EventRecorder, *, dry_run: bool
) -> None:
    """One line for each thing changed, or one for all of many containers."""
    grouped: dict[tuple[str, str], dict[str, str]] = {}
    for change in changes:
        # A dry run finds the same changes at every pass, and an exec probe the same old score.
        may_repeat = dry_run or (change.kind == "container" and len(changes) < 100)
        if not may_repeat or recorder.is_news(change):
            fields = grouped.setdefault((change.kind, change.name), {})
            fields[change.field] = f"{change.current} -> {change.desired}"
    event = "would change" if dry_run else "changed"
    containers = [fields for (kind, _), fields in grouped.items() if kind == "container"]
    many = len(containers) > _MOST_CONTAINER_LINES
    for (kind, name), fields in grouped.items():
        (log.debug if many else log.info)(event, kind=kind, name=name, fields=fields)
    if many:
        counts = Counter(field for fields in containers for field in fields)
        log.info(event, kind="containers", count=len(containers), fields=dict(counts))
    for each in skipped:
        if recorder.is_news(each.reason, repeat_after=math.inf):
            log.info("skipped", name=each.name, reason=each.reason)
