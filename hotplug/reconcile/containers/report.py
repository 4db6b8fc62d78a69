"""Leaves the containers' problems where the node's loop, which alone writes the condition, will find them.

The record is a file in /run, so it outlasts this process, and a command's pass and the daemon's agree.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hotplug.host.clock import Clock
from hotplug.model.changes import KeptLimit
from hotplug.model.node import Problem, Reason
from hotplug.planning.containers import problems
from hotplug.reconcile.records import ContainerReport, Records


@dataclass(frozen=True, kw_only=True, slots=True)
class Published:
    changed: bool
    newly_kept: Sequence[KeptLimit] = ()
    next_due: float | None = None
    """The seconds until a problem that was too young to tell is due."""


class ContainerReporter:
    def __init__(self, records: Records, clock: Clock, *, grace: float) -> None:
        self._record, self._clock, self._grace = records.container_report, clock, grace
        self._first_seen: Mapping[Reason, float] = {}
        self._lock = threading.Lock()
        self._is_awaited = False

    def await_pass(self) -> None:
        """A pass has begun, and will publish."""
        self._is_awaited = True

    def publish(
        self, boot: str, found: Sequence[Problem], kept: Sequence[KeptLimit] | None, *, seen_at: float
    ) -> Published:
        """With no `kept`, because the containers could not be seen, the last ones stand."""
        with self._lock:
            published = self._save(boot, found, kept, seen_at=seen_at)
            self._is_awaited = False
            return published

    def publish_no_pass(self, boot: str, cause: str, *, since: float) -> Published:
        """No pass has got through since that time. What the last one found still stands."""
        with self._lock:
            if not self._is_awaited:  # it has just published, and nothing would take this back
                return Published(changed=False)
            standing = self._record.load(boot).problems
            others = [each for each in standing if each.reason is not Reason.CONTAINERS_UNCHECKED]
            return self._save(boot, [*others, problems.pass_failed(cause)], None, seen_at=since)

    def _save(
        self, boot: str, found: Sequence[Problem], kept: Sequence[KeptLimit] | None, *, seen_at: float
    ) -> Published:
        before = self._record.load(boot)
        ripened = problems.ripen(
            found,
            reported=before.problems,
            first_seen=self._first_seen,
            seen_at=seen_at,
            now=self._clock.uptime(),
            grace=self._grace,
        )
        self._first_seen = ripened.first_seen
        after = ContainerReport(ripened.reported, before.kept if kept is None else tuple(kept))
        self._record.save(boot, after)
        known = {(each.name, each.field) for each in before.kept}
        new = [each for each in after.kept if (each.name, each.field) not in known]
        return Published(changed=after != before, newly_kept=new, next_due=ripened.next_due)
