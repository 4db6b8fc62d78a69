"""What the steps of one resize share: its Node, its machine, and the ways to wait for them."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hotplug.cluster.api import ApiError
from hotplug.cluster.client import Cluster
from hotplug.cluster.requests import Answer, RemoteRequests
from hotplug.model.errors import HotplugError
from hotplug.model.node import Node
from hotplug.model.request import Request, Verb
from hotplug.model.resize import Wanted
from hotplug.model.settings import Duration, Settings
from hotplug.model.state import State
from hotplug.model.vm import HypervisorError, UnfinishedError, VmChange, VmSize
from hotplug.planning.node.waiting import judge
from hotplug.planning.resizing.limits import TOLERANCE
from hotplug.resize.hypervisors import Found
from hotplug.resize.lease import Lease
from hotplug.resize.options import Options, Result

Say = Callable[[str], None]


class CancelledError(HotplugError):
    pass


def state_of(node: Node) -> State:
    if not (state := node.current_state):
        raise HotplugError(f"{node.name} has rebooted. Run the same command again once it is Ready.")
    return state


class Session:
    def __init__(
        self,
        *,
        cluster: Cluster,
        found: Found,
        lease: Lease,
        wanted: Wanted,
        options: Options,
        result: Result,
        say: Say,
        cancel: threading.Event,
    ) -> None:
        self.cluster, self.lease, self.wanted, self.options = cluster, lease, wanted, options
        self.result, self.say, self._cancel = result, say, cancel
        self._driver, self.vm, self.unasked = found.driver, found.vm, found.warnings
        self._requests = RemoteRequests(
            cluster, Settings(retry_min=Duration(5 * options.poll)), first_poll=options.poll / 5
        )
        self.picked_up = Wanted()
        """What an interrupted shrink was changing, which may not be what is wanted now."""
        self.touched = False
        """Whether the machine or a pod may have been changed."""

    def check_cancelled(self) -> None:
        if self._cancel.is_set():
            raise CancelledError("the resize was cancelled.")

    def ask(self, request: Request, *, cancellable: bool = False) -> Answer:
        say = self.say if request.prepares_shrink else lambda _: None
        return self._requests.send(
            request, say=say, check=self.check_cancelled if cancellable else lambda: None
        )

    def fresh_node(self) -> Node:
        """As the daemon sees it now: a request is never damped. An answer also proves the daemon alive."""
        return self.ask(Request(verb=Verb.ONLINE, dry_run=True)).node

    def reread(self) -> None:
        self.result.after, deadline = None, time.monotonic() + self.options.settle
        while self.result.after is None:
            try:
                self.vm = self._driver.read(self.vm)
                self.result.after = self.vm.size
            except HypervisorError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(10 * self.options.poll)

    def change(self, change: VmChange, *, within: float = math.inf) -> HypervisorError | None:
        """A call that succeeds proves little, and one that fails may be half done, so this reads again."""
        self.touched, self.result.after, failure = True, None, None
        try:
            self._driver.resize(self.vm, change, timeout=min(self.options.timeout, within))
        except HypervisorError as error:
            failure = error
        try:
            self.reread()
        except HypervisorError as error:
            raise HypervisorError(f"{failure or error} The machine's size is not known.") from None
        if not failure and self.vm.size != change.size:
            return UnfinishedError(f"the hypervisor reported success, but did not reach {change.size}.")
        return failure

    def save(self, true: VmSize) -> HypervisorError | None:
        """Have the next start give the true size of what is being resized."""
        saved, also = self.vm.next_start, self.picked_up
        size = VmSize(
            cpus=(true if self.wanted.cpus or also.cpus else saved).cpus,
            memory_bytes=(true if self.wanted.memory or also.memory else saved).memory_bytes,
        )
        if size == saved and not self.vm.pending:
            return None
        self.touched, failure = True, None
        try:
            self._driver.save(self.vm, size)
        except HypervisorError as error:
            failure = error
        try:
            self.reread()
        except HypervisorError as error:
            return failure or error
        if self.vm.pending or self.vm.next_start != size:
            cause = f"{failure} " if failure else ""
            return HypervisorError(f"{cause}A power cycle would give {self.vm.name} {self.vm.next_start}.")
        return None

    def ending_at(self, true: VmSize, *causes: object) -> HotplugError:
        cause = " ".join(str(each) for each in causes if each)
        return HotplugError(f"{cause} The Node is at the size that the machine really has: {true}.")

    def wait_offered(self, *, cpus: int | None, memory: int | None, growing: bool) -> None:
        """Until the Node offers that much, with no fence."""
        options, began = self.options, time.monotonic()
        unblocked_at, next_nudge = began, 0.0
        while True:
            waited, why = time.monotonic() - began, "The API server cannot be reached."
            if node := self._node_if_reachable():
                state = state_of(node)
                nominal = memory and memory - state.balloon - TOLERANCE
                progress = judge(node, cpus=cpus, memory=nominal, now=time.time(), machine={})
                if progress.reached:
                    return
                why, arrivals = progress.blocked or progress.waiting_for, state.offline - state.known_parts
                if not progress.blocked:
                    unblocked_at = time.monotonic()
                elif time.monotonic() - unblocked_at > options.settle:
                    raise HotplugError(f"{node.name} does not offer the new size. {why}")
                # Parts that come up behind a standing fence share it, which spares a period of the kubelet.
                due = (arrivals and not progress.blocked) or (waited >= next_nudge and not node.fence_kind)
                if growing and due and waited < options.timeout:
                    next_nudge = 2 * waited + 10 * options.poll
                    self._nudge()
                    continue
            if waited >= options.timeout:
                raise HotplugError(f"timed out: {self.result.node} does not offer the new size. {why}")
            self.check_cancelled()
            time.sleep(min(options.poll + waited / 50, 1))

    def _nudge(self) -> None:
        """Bring new parts online, whatever the daemon's settings, and have the raise made undamped."""
        with suppress(HotplugError):  # the Node says what is wrong
            self.ask(Request(verb=Verb.ONLINE), cancellable=True)
        self.check_cancelled()
        time.sleep(self.options.poll / 10)

    def _node_if_reachable(self) -> Node | None:
        try:
            return self.cluster.fetch_node()
        except ApiError as error:  # a control plane may itself be what is resized
            if error.status in (401, 403, 404):
                raise
            return None
