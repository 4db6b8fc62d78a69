"""The rules that keep a pod from being lost to a raise, checked against the Node's whole history."""

import re
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

from hotplug.sim.kubelet.workload import amounts
from hotplug.sim.oracle import FENCE, FENCE_TAINT, fence_kind
from hotplug.sim.pods import schedulable


class Violation(AssertionError):  # noqa: N818
    pass


def require(holds, message):
    if not holds:
        raise Violation(message)


def version(node):
    return int(node["metadata"]["resourceVersion"])


def allocatable(node):
    return amounts({name: size for name, size in node["status"]["allocatable"].items() if "/" not in name})


def held_allocatable(node):
    target = node["metadata"].get("annotations", {}).get("hotplug.internal/target", "")
    return amounts(dict(re.findall(r"allocatable/([^=]+)=([^,]+)", target)))


def fence_record(node):
    return node["metadata"].get("annotations", {}).get(FENCE)


def is_tainted(node):
    return any(taint["key"] == FENCE_TAINT for taint in node["spec"].get("taints", ()))


@dataclass(eq=False)
class Raise:
    """A rise of one resource, written by hotplug, that is neither proved nor taken back."""

    resource: str
    start: int
    version: int
    irrevocable: bool
    landed: int
    moment: int = 0
    """When the pass that wrote it began."""


class FenceReferee:
    def __init__(self, node, story, settings, judge):
        self._node, self._story, self._settings = node, story, settings
        self._unproved = []
        self._excused = set()
        """The versions of raises that the scheduler was let at early, through no fault of hotplug's."""
        self._take_backs = set()
        self._bound_at = {pod.uid: 0 for pod in node.pods}
        self._floor = Counter()
        """The least capacity of each resource since the fence went up, before the latest write."""
        self._fenced_at = self.pass_began_at = 0.0
        """A fence's timeout runs from the pass that set it, whose write a schedule may hold up."""
        self._writer = None
        self._judge, self._refusals, self._in_write = judge, [], False
        self.tally = Counter()
        kubelet = node.kubelet

        def take(pod, original=kubelet.take):
            self._bound_at[pod.uid] = version(node.api.node)
            original(pod)

        def admit(pod, original=kubelet._admit):
            copy, failed = kubelet.watch.node, len(kubelet.refused + kubelet.preempted)
            needed = sum((each.workload.requests for each in kubelet.pods.values()), pod.workload.requests)
            original(pod)
            if len(kubelet.refused + kubelet.preempted) > failed:
                self._refusals.append((pod, needed, copy))
                if not self._in_write:
                    self._judge_refusals()

        kubelet.take, kubelet._admit = take, admit
        # Ahead of the scheduler, which binds within the write that makes room.
        node.api.node_handlers.insert(0, self._stored)

    @contextmanager
    def writing(self):
        """A pod is bound and refused within the write that opens the Node, and is judged after that write."""
        outer, self._in_write = self._in_write, True
        try:
            yield
        finally:
            self._in_write = outer
            if not outer:
                self._judge_refusals()

    def _judge_refusals(self):
        while self._refusals:
            self._judge(self._check_refusal, *self._refusals.pop(0))

    def _stored(self, after):
        if after is None:
            self._excused.update(each.version for each in self._unproved)
            self._unproved.clear()
            return
        previous, latest = self._node.api.history[-2:]
        before, old, new = previous.node, allocatable(previous.node), allocatable(after)
        if fence_kind(before):
            self._floor &= amounts(before["status"]["capacity"])
        else:
            self._floor, self._fenced_at = amounts(after["status"]["capacity"]), self.pass_began_at
        self._unproved = [each for each in self._unproved if new[each.resource] > each.start]
        if latest.agent.startswith("hotplug"):
            story = self._story
            self._unproved += [
                Raise(name, old[name], version(after), self._irrevocable(name, new[name], before), story.now)
                for name in new - old
            ]
        elif schedulable(after) and not schedulable(before):
            self._excused.update(each.version for each in self._unproved)  # an operator has opened it

    def next_fence_at(self):
        """When the Node will have been open for four times as long as it has been fenced."""
        with self._node.lock:
            history, due = list(self._node.api.history), 0.0
        ends = [*(each.time for each in history[1:]), time.monotonic()]
        for each, end in zip(history, ends, strict=True):
            if fence_kind(each.node):
                due = max(due, each.time) + 5 * (end - each.time)
        return due

    def kubelet_reported(self, copy):
        self._unproved = [each for each in self._unproved if not copy or each.version > version(copy)]

    def _irrevocable(self, name, size, before):
        """A cap gives way for a starting kubelet, or there is no policy to hold any less.

        Or a write has crossed an older policy, which puts the held figure back at the kubelet's next one.
        """
        story = self._story
        if "crossed" in story.happened and size <= held_allocatable(before)[name]:
            return True
        unheld = any(
            each.policy == "absent" and each.kubelet and each.kubelet.allocatable.get(name) == size
            for each in story.moments[story.settled_at :]
        )
        return story.readmitting or unheld

    def _may_reopen(self, rise):
        """Without proof: only what cannot be taken back, and only once the wait is over."""
        story, since = self._story, self._story.moments[rise.moment :]
        gone = {each.kubelet for each in since} != {since[0].kubelet} or not since[0].kubelet
        wait = self._settings.fence_timeout / (4 if "sigterm" in story.happened else 1)
        waited = time.monotonic() - self._fenced_at >= 0.9 * wait or "reboot" in story.happened
        return (rise.irrevocable or gone) and waited

    def takes_back(self, before, after, name):
        """Whether a fall undoes no more than was raised behind the fence that stands."""
        old, size = (amounts(each["status"]["capacity"])[name] for each in (before, after))
        if fence_kind(before) and old > size >= self._floor[name]:
            self._take_backs.add((version(after), name))
            return True
        return False

    def check_write(self, before, after, life, began):
        for each in self._unproved:
            if each.version == version(after) != version(before):
                each.moment = began
        if not self._settings.fence:
            require(not fence_kind(after), "fenced with `fence: false`")
            return
        kind = "cordon" if self._settings.fence == "cordon" else "taint"
        if fence_record(after) != fence_record(before):
            self._writer = life
        if fence_kind(after) and not fence_kind(before):
            require(fence_kind(after) == kind, f"fenced by {fence_kind(after)}, where {kind} was asked for")
            apart = kind == "taint" and not is_tainted(after)
            self.tally["fences by the unit's taint" if apart else f"fences by {kind}"] += 1
        if risen := sorted(allocatable(after) - allocatable(before)):
            require(fence_record(before) and not schedulable(before), f"raised {risen} on an open Node")
        require(fence_record(after) or is_tainted(before) or not is_tainted(after), "tainted with no record")
        opened = schedulable(after) and not schedulable(before)
        # The kubelet's credentials remove the record first, and from then on any pass may lift the taint.
        if opened or (fence_record(before) and not fence_record(after)):
            if self._settings.witness and self._unproved:
                self.kubelet_reported(self._node.kubelet.watch.node)  # it has only to be true
                self.tally["fences ended by the witness"] += not self._unproved
            # A kubelet that is down will list the Node afresh. No refusal is excused for this.
            moments = self._story.moments
            self._unproved = [
                each for each in self._unproved if all(m.kubelet for m in moments[each.landed :])
            ]
            early = [each.resource for each in self._unproved if not self._may_reopen(each)]
            require(not early, f"lifted the fence with the raise of {early} neither proved nor taken back")
            self.tally["fences reopened with no proof"] += bool(self._unproved)
            self._excused.update(each.version for each in self._unproved)
            self._unproved.clear()

    def check_exit(self, life):
        """Of a process that was not killed."""
        api = self._node.api
        if self._writer is life and "api" not in self._story.happened and api.registered:
            require(not fence_kind(api.node), f"the node was left closed by a {life.name} that ended")

    def _check_refusal(self, pod, needed, copy):
        """Blames the write that made the kubelet's copy differ from the Node that the scheduler saw."""
        self.tally["refusals judged"] += 1
        if copy is None:  # the Node is deleted, so the kubelet goes by its own size
            return
        bound, seen = self._bound_at[pod.uid], version(copy)
        what = "was refused" if pod.phase == "Failed" else "made the kubelet kill another"
        for name in needed - allocatable(copy):
            crossings = [
                new
                for old, new in pairwise(self._node.api.history)
                if min(bound, seen) < version(new.node) <= max(bound, seen)
                and (allocatable(old.node)[name] < needed[name])
                != (allocatable(new.node)[name] < needed[name])
            ]
            require(crossings, f"a bound pod {what}: {pod.key}, though the Node's {name} had not moved")
            culprit = version(crossings[-1].node)
            if not crossings[-1].agent.startswith("hotplug"):
                continue  # the kubelet's own write, which was judged against the hold as it landed
            if seen < bound:
                message = f"the kubelet had not heard of the raise of {name}"
                require(culprit in self._excused, f"a bound pod {what}: {pod.key}, as {message}")
            elif (culprit, name) in self._take_backs:
                bound_early = any(each <= bound for each in self._excused)
                require(bound_early, f"a bound pod {what}: {pod.key}, as the raise of {name} was taken back")
