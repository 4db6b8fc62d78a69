"""When a host is too short for a growth, its other nodes give up their idle memory at once.

Idle is what lies above a donor's minimum, its requests and its peak use. Headroom and spare room are given
up. A node whose use is rising gives nothing, so that one pod's leak cannot cost a neighbour's pod its life.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from hotplug.model.resize import ResizeReason
from hotplug.model.vm import Host
from hotplug.planning.autoscaling import demands, skipping
from hotplug.planning.autoscaling.budget import Budget
from hotplug.planning.autoscaling.history import Size
from hotplug.planning.autoscaling.nodeinfo import NodeInfo
from hotplug.planning.autoscaling.snapshot import Policy, Snapshot

AWAITING_DONORS = "waiting for other nodes to give capacity back"
_AFTER_REFUSAL = 60
_PROMPT = 15
"""A donor that takes more seconds than this may have hung, and the next one is asked too."""


class Donors:
    def __init__(
        self, snapshot: Snapshot, infos: Collection[NodeInfo], budget: Budget, policy: Policy
    ) -> None:
        self._snapshot, self._infos, self._budget, self._policy = snapshot, infos, budget, policy
        self._idle: dict[str, tuple[int, int]] = {}
        """By node: what its pods requested when its idle memory was worked out, and that memory."""
        self._returning: dict[Host, int] = defaultdict(int, snapshot.inventory.returning_memory)
        self._overdue: dict[Host, int] = defaultdict(int)
        for info in infos:
            if info.shrinking and info.attempt and info.machine:
                is_prompt = snapshot.now - info.attempt.since < _PROMPT
                coming = self._returning if is_prompt else self._overdue
                coming[info.machine.host] += max(0, info.machine.size.memory - info.attempt.to.memory)

    @cached_property
    def _by_host(self) -> dict[Host, list[NodeInfo]]:
        by_host = defaultdict(list)
        for info in self._infos:
            if info.machine:
                by_host[info.machine.host].append(info)
        return by_host

    def obtainable(self, info: NodeInfo) -> int:
        """What this node's host will get back, or could."""
        assert info.machine
        return self.obtainable_soon(info) + self._overdue[info.machine.host]

    def obtainable_soon(self, info: NodeInfo) -> int:
        assert info.machine
        return self._returning[info.machine.host] + sum(idle for idle, _ in self._offers(info))

    def make_room(self, info: NodeInfo) -> None:
        """Choose donors until the host will have what the budget has promised of it."""
        assert info.machine
        host = info.machine.host
        for idle, donor in sorted(self._offers(info), key=lambda offer: -offer[0]):
            if self._budget.host_room(info) + self._returning[host] >= 0:
                return
            assert donor.size
            size = Size(donor.size.cpus, donor.size.memory - idle)
            self._budget.note(donor, size)
            donor.grow(size)
            donor.donates_to, donor.skip_reason = info.name, skipping.DONATING
            self._returning[host] += idle

    def _offers(self, needy: NodeInfo) -> list[tuple[int, NodeInfo]]:
        assert needy.machine
        others = (each for each in self._by_host[needy.machine.host] if each is not needy)
        return [(idle, each) for each in others if self.may_give(each) and (idle := self.idle_memory(each))]

    def may_give(self, info: NodeInfo) -> bool:
        history = info.history
        is_busy = info.skip_reason or info.attempt or info.grows or info.placed or history.grown_for
        has_declined = (
            history.reason == ResizeReason.REFUSED and self._snapshot.now - history.ended < _AFTER_REFUSAL
        )
        may_be_a_clone = info.name in self._snapshot.inventory.unconfirmed
        may_shrink = info.shrink_after < math.inf and history.backoff_until <= self._snapshot.now
        return may_shrink and not (is_busy or has_declined or may_be_a_clone)

    def idle_memory(self, info: NodeInfo) -> int:
        assert info.machine
        assert info.size
        requested, idle = self._idle.get(info.name, (-1, 0))
        if requested != info.memory:
            kept = (
                demands.of_requests(info, headroom_percent=0),
                demands.of_minimum(info),
                *demands.of_floors(info),
                *demands.of_peak_use(info, self._policy),
            )
            least = min(max(each.memory for each in kept), info.size.memory)
            idle = info.size.memory - info.machine.round_memory(least)
            self._idle[info.name] = info.memory, idle
        return idle
