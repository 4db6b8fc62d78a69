"""The two bounds of damping: a fall is followed soon, and moves are followed only so often."""

import json
import time
from collections import defaultdict

from hotplug.sim.kubelet.workload import amounts
from tests.faults.fence_referee import require

BURST, PERIOD_IN_TICKS = 8, 5
_TOLERANCE = {"cpu": 0, "memory": 64 << 20}
_LATE_WRITES = 2
"""A write that a schedule holds up lands together with the next."""


def _annotation(node, name):
    try:
        return json.loads(node["metadata"].get("annotations", {}).get(f"hotplug.internal/{name}", "{}"))
    except ValueError:
        return {}


class DampingReferee:
    def __init__(self, node, story, settings):
        self._node, self._story = node, story
        self.period = PERIOD_IN_TICKS * settings.check_interval
        self._moves = defaultdict(list)

    def check_falls(self, began):
        """After a pass that no fault hindered, of a loss that was a period old when it began."""
        story, since = self._story, began - self.period
        moments = [each for each in story.unsettled if each.time <= since][-1:]
        if not moments or story.happened or story.troubled or not self._node.api.registered:
            return
        moments += [each for each in story.unsettled if each.time > since]
        if any(each.policy != "current" or not each.kubelet for each in moments):
            return
        shown = amounts(self._node.api.node["status"]["capacity"])
        most = {
            "cpu": max(len(m.machine.cpus) for m in moments) * 1000,
            "memory": max(m.machine.memory for m in moments),
        }
        for name, size in most.items():
            require(shown[name] <= size + _TOLERANCE[name], f"the Node's {name} stayed above the machine's")

    def check_pace(self, before, after, life):
        old, new = (
            [_annotation(each, "state").get(key) for key in ("actual", "balloon", "cap")]
            for each in (before, after)
        )
        if life and life.name == "daemon" and old[0] and old != new and not _annotation(after, "request"):
            times = self._moves[life]
            times.append(time.monotonic())
            for first, then in enumerate(times):
                most = BURST + _LATE_WRITES + (times[-1] - then) / self.period
                require(
                    len(times) - first <= most,
                    f"followed {len(times) - first} moves in {times[-1] - then:.2f} s",
                )
