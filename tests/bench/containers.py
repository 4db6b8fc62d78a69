"""How long it takes to update every container, from the pass's first CRI call to its last."""

import contextlib
import gc
import json
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

from hotplug.sim import Container, Description, KubeletSettings, Pod, SimNode
from tests.bench.plot import plot
from tests.bench.product import Daemon, clean_environment
from tests.bench.results import Row, Series, times_at_most

COUNTS = (100, 500, 1500, 5000)
ROUNDS = 7
BARE = "bare calls and writes"


class Stopwatch(Counter):
    """Stands in for the simulated runtime's count of calls, so both sides are timed by the same server."""

    def __init__(self, updates):
        super().__init__()
        self._updates = updates
        self._began = self._seconds = 0
        self._done = threading.Event()

    def __setitem__(self, method, count):
        super().__setitem__(method, count)
        if method == "Version" and not self["UpdateContainerResources"]:
            self._began = time.monotonic()
        elif method == "UpdateContainerResources" and count == self._updates:
            self._seconds = time.monotonic() - self._began
            self._done.set()

    def read(self):
        if not self._done.wait(120):
            raise TimeoutError(f"{self['UpdateContainerResources']} of {self._updates} updates arrived")
        return self._seconds


class Subject:
    """A node with `count` containers. Its daemon is suspended between turns, as it would sweep in others'."""

    def __init__(self, stack, programs, count):
        self.count, self.daemon_seconds, self.bare_seconds = count, [], []
        self._node = stack.enter_context(crowded(count))
        self._daemon = stack.enter_context(Daemon(programs, self._node))
        self._daemon.suspend()
        self._bare = stack.enter_context(
            subprocess.Popen(
                [
                    programs / "python",
                    "-P",
                    Path(__file__).with_name("bare_updates.py"),
                    self._node.runtime.socket,
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=clean_environment(),
                text=True,
            )
        )
        self._undamped_at = 0
        self._replay([])  # opens its channel

    def take_turn(self):
        node, daemon = self._node, self._daemon
        time.sleep(max(0, self._undamped_at - time.monotonic()))
        daemon.resume()
        daemon.settle()
        node.runtime.updates.clear()
        stopwatch = node.runtime.calls = Stopwatch(self.count)
        node.machine.plug_memory("1Gi")
        self._undamped_at = time.monotonic() + 21  # containers follow one change in 20 s
        self.daemon_seconds.append(stopwatch.read())
        daemon.settle()
        daemon.suspend()

        updates = list(node.runtime.updates)
        assert len(updates) == self.count, f"{len(updates)} updates for {self.count} containers"
        stopwatch = node.runtime.calls = Stopwatch(self.count)
        self._replay(updates)
        self.bare_seconds.append(stopwatch.read())

    def _replay(self, updates):
        work = []
        for update in updates:
            container = self._node.pods.container(update.container)
            path = f"{self._node.sysroot}/proc/{container.pid}/oom_score_adj"
            work.append([container.id, path, update.oom_score_adj, update.unified])
        print(json.dumps(work), file=self._bare.stdin, flush=True)
        assert self._bare.stdout.readline(), "the baseline has died"


@contextlib.contextmanager
def crowded(count):
    """The worst case, in which each added GiB moves every OOM score as well as every swap limit.

    No scheduler would make it: requests that fit 5,000 times are too small for a score to move.
    """
    kubelet = KubeletSettings(max_pods=count, status_period=0)
    with SimNode(Description(memory="8Gi", swap="8Gi", kubelet=kubelet)) as node:
        roomy = {"status": {"allocatable": {"memory": "1Pi"}}}
        node.api.patch_node(node.api.node_name, roomy, agent="bench", status=True)
        members = tuple(Container(name, {"memory": "1Gi"}) for name in ("main", "side"))
        node.pods.add(Pod("app", containers=members, replicas=count // 2))
        node.kubelet.step()
        yield node


def measure(programs, counts=COUNTS, rounds=ROUNDS):
    with contextlib.ExitStack() as stack:
        subjects = [Subject(stack, programs, count) for count in counts]
        gc.freeze()  # or the simulator's collections, over every node's objects, would be timed too
        stack.callback(gc.unfreeze)
        for _ in range(rounds):
            for subject in subjects:
                subject.take_turn()
    ours = {
        s.count: Series.of_seconds(f"Updating {s.count:,} containers", s.daemon_seconds) for s in subjects
    }
    bare = {s.count: Series.of_seconds(BARE, s.bare_seconds) for s in subjects}
    rows = [
        times_at_most(1.5, ours[count], bare[count])
        if count == 500
        else Row(ours[count], bare[count], found=f"{ours[count].median / bare[count].median:.2f} times")
        for count in counts
    ]
    if {500, 5000} <= ours.keys():
        large = Series("5,000 containers against 500", ours[5000].values, "ms")
        rows.append(times_at_most(12, large, Series("500", ours[500].values, "ms")))
    return rows


def picture(rows):
    rows = rows[: len(COUNTS)]
    return plot(COUNTS, {"hotplug": [row.measured for row in rows], BARE: [row.baseline for row in rows]})
