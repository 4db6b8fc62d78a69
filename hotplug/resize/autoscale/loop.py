"""The autoscaler's loop: snapshot, plan, execute, and repeat, for as long as this process leads.

It decides what size each node should have, and hands that to a resize reconciler. A pass reads only what
the watches and the machine cache hold, and its steps only start work elsewhere. So a pass never waits for
the API server or a hypervisor, and neither can make it fail.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import structlog

from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.clock import ClusterClock
from hotplug.cluster.reflector import Reflector
from hotplug.cluster.retry import delay_after, retry
from hotplug.cluster.worker import Worker
from hotplug.model.errors import HotplugError
from hotplug.model.resize import AUTOSCALER
from hotplug.model.vm import Host
from hotplug.planning.autoscaling import messages
from hotplug.planning.autoscaling.giveback import Timers
from hotplug.planning.autoscaling.nodes import ClusterNode
from hotplug.planning.autoscaling.plan import Plan, plan
from hotplug.planning.autoscaling.snapshot import CancelShrink, Explain, Policy, Resize, Store
from hotplug.planning.pools.membership import assign
from hotplug.planning.pools.status import report_pools
from hotplug.planning.resizing.options import Options
from hotplug.resize.autoscale.election import Election
from hotplug.resize.autoscale.events import EventPoster
from hotplug.resize.autoscale.histories import HistoryWriter
from hotplug.resize.autoscale.inventory import InventoryReader
from hotplug.resize.autoscale.jobs import Job, Jobs
from hotplug.resize.autoscale.metrics import Metrics
from hotplug.resize.autoscale.pool_status import PoolStatusWriter
from hotplug.resize.autoscale.view import ClusterView
from hotplug.resize.hypervisors import Hypervisor

_WATCH_PERIOD = 300
_STUCK_AFTER = 180

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True, slots=True)
class Timing:
    batch: float = 1
    """How long a pass waits after a change that nobody is waiting on, for those that come with it."""
    prompt: float = 0.02
    """The same while a pod waits or memory is short. A later pod enlarges the growth that has begun."""
    tick: float = 5
    duplicate_uuid_wait: float = 5
    """How long a machine that has been found waits for the other hypervisors' answers."""
    slow_after: float = 5
    """A node that is not through its checks by then is not counted on, and its pods go elsewhere."""
    blind_for: float = 30
    """After so long with no decision a peak may have gone unseen, so the idle times start again."""
    healthy_watch: float = 5
    """A watch that breaks after so long has only been cut, as load balancers cut quiet connections."""
    retry_min: float = 0.2
    retry_max: float = 30
    shutdown: float = 20
    resize: Options = field(default_factory=Options)


class Autoscaler:
    def __init__(
        self,
        api: Api,
        hypervisors: list[Hypervisor],
        election: Election,
        policy: Policy,
        timing: Timing,
        clock: ClusterClock | None = None,
    ) -> None:
        self._election, self._policy, self._timing = election, policy, timing
        self._clock = clock = clock or ClusterClock(api.server_time)
        self._passes = Worker("autoscaler", self._pass)
        self.metrics = Metrics(policy)
        self._view, self._events = ClusterView(api, tick=timing.tick), EventPoster(api, clock)
        self._histories = HistoryWriter(api, clock, timing, leads=lambda: election.leads)
        self._statuses = PoolStatusWriter(api, timing, gap=timing.batch, leads=lambda: election.leads)
        self._inventory = InventoryReader(
            hypervisors, clock, duplicate_uuid_wait=timing.duplicate_uuid_wait, changed=self._changed
        )
        options = replace(timing.resize, by=AUTOSCALER, host_reserve=policy.host_reserve)
        self._jobs = Jobs(
            api, self._inventory.machines, options, clock, slow_after=timing.slow_after, ended=self._report
        )
        self._campaigns = self._repeating("election", self._campaign)
        self._watches: list[Worker] = []
        self._behind = set(self._view.reflectors)
        """The watches that have not listed their objects since they started or failed."""
        self._timers: Mapping[str, Timers] = {}
        self._short_hosts: frozenset[Host] = frozenset()
        self._is_pressing = self._has_changed = False
        self._passed_at = self._decided_at = self._rest_until = clock.uptime()
        self._led = self._stopping = False

    def healthy(self) -> bool:
        return self._clock.uptime() - self._passed_at < _STUCK_AFTER

    def stop(self) -> None:
        self._stopping = True
        self._passes.stop()

    def run(self) -> None:
        """Raises HotplugError if the cluster cannot be used from the start."""
        try:
            retry(self._election.campaign)
            self._log_leader()
            self._campaigns.thread.start()
            self._passes.run()
        finally:
            self._stopping = True
            self._jobs.stop(self._timing.shutdown)
            for worker in (self._campaigns, *self._watches):
                worker.stop()
            self._campaigns.join(self._timing.shutdown)
            self._election.resign()
            for reflector in self._view.reflectors.values():
                reflector.interrupt()
            self._inventory.machines.close()
            self._histories.close()
            self._statuses.close()
            self._events.close()

    def _changed(self) -> None:
        self._has_changed = True
        is_urgent = self._is_pressing or self._view.is_urgent
        self._passes.wake(self._timing.prompt if is_urgent else self._timing.batch)

    def _pass(self) -> float:
        began, leads = self._clock.uptime(), self._election.leads
        if began < self._rest_until:
            return self._rest_until - began
        self._passed_at = began
        self.metrics.show_leading(leads)
        if leads and not self._watches:
            for name, reflector in self._view.reflectors.items():
                self._watches.append(self._repeating(name, partial(self._follow, name, reflector)))
                self._watches[-1].thread.start()
        if leads and not self._behind:
            self._reconcile()
            self._decided_at = self._clock.uptime()
            # A large cluster never stops changing, and the watches need their share of the time.
            self._rest_until = 2 * self._decided_at - began
        elif not leads or began - self._decided_at > self._timing.blind_for:
            self._timers = {}
            self._jobs.cancel_shrinks("the autoscaler has lost its Lease, or its view of the cluster")
        if not (leads and self._is_pressing):
            return self._timing.tick
        # What the plan waits for may have happened while it was being made.
        return self._timing.prompt if self._has_changed and not self._behind else self._timing.batch

    def _reconcile(self) -> None:
        self._view.is_urgent = self._has_changed = False
        nodes = self._histories.overlay(self._view.nodes.items() or [])
        if ended := self._jobs.take_ended():
            for job in ended:
                self._remember(job, next((each for each in nodes if each.name == job.node), None))
            nodes = self._histories.overlay(self._view.nodes.items() or [])
        pools = self._view.pools.items() or []
        nodes = assign(nodes, pools, self._clock.now())
        running = self._jobs.attempts(nodes)
        inventory = self._inventory.read(nodes, resizing=running, short_hosts=self._short_hosts)
        snapshot = replace(self._view.snapshot(self._clock.now(), nodes, inventory), running=running)
        decided = plan(snapshot, self._policy, self._timers)
        self._timers, self._short_hosts = decided.timers, decided.short_hosts
        self._is_pressing = decided.is_pressing
        self.metrics.show_pass(snapshot, decided, self._inventory.machines.health())
        if self._election.leads:
            self._execute(decided)
        reports = report_pools(pools, snapshot, decided)
        self.metrics.show_pools(reports)
        self._statuses.show(reports)

    def _execute(self, decided: Plan) -> None:
        explanations = []
        for step in decided.steps:
            match step:
                case Resize():
                    self._jobs.start(step)
                    self.metrics.follow(step.pods, step.attempt.since)
                    self.metrics.count_causes(step)
                    for event in step.events:
                        self._events.post(step.node, event)
                    growing = messages.growing(step.node, step.attempt)
                    explanations += [Explain(pod, growing) for pod in step.pods]
                case CancelShrink():
                    self._jobs.cancel_shrink(step.node, step.why)
                case Store():
                    self._histories.store(step.node, step.history)
                case Explain():
                    explanations.append(step)
        self._events.explain(explanations)

    def _report(self, job: Job) -> None:
        result, seconds = job.result, self._clock.now() - job.began
        assert result
        self.metrics.show_resize(result, grows=job.attempt.grows, seconds=seconds)
        facts = {"reason": result.reason, "error": str(result.error)} if result.error else {}
        say = log.warning if result.status in ("failed", "refused") else log.info
        say(
            result.status,
            node=job.node,
            size=str(result.after or "unknown"),
            seconds=round(seconds, 2),
            **facts,
        )
        for warning in result.warnings:
            log.warning("warning", node=job.node, text=warning)
        self._passes.wake(self._timing.prompt)

    def _remember(self, job: Job, node: ClusterNode | None) -> None:
        if not (node and job.result):
            return
        now = self._clock.now()
        grows, urgent = job.attempt.grows, job.attempt.urgent
        history = node.scaling.history.after(job.result, grows=grows, urgent=urgent, began=job.began, now=now)
        self._histories.store(job.node, history)
        if history.failures:
            event = messages.failed(job.node, history.backoff_until - now, job.result.cause, grows=grows)
            self._events.post(job.node, event)
            for pod in job.pods.values():
                self._events.post(pod, event)

    def _log_leader(self) -> None:
        self._led = self._election.leads
        log.info("leading" if self._led else "standing by", leader=self._election.holder)

    def _campaign(self) -> float:
        self._election.campaign()
        if self._election.leads != self._led:
            self._log_leader()
            self._passes.wake()
        return self._election.period

    def _follow(self, name: str, reflector: Reflector[Any]) -> float:
        listed_at: list[float] = [] if name in self._behind else [self._clock.uptime()]

        def changed() -> None:
            if name in self._behind:
                listed_at.append(self._clock.uptime())
                self._behind.discard(name)
            self._changed()

        try:
            reflector.follow(changed, period=_WATCH_PERIOD)
        except BaseException as error:
            self._behind.add(name)
            was_cut = isinstance(error, ApiError) and not error.status
            if not (
                was_cut and listed_at and self._clock.uptime() - listed_at[0] > self._timing.healthy_watch
            ):
                raise
        return 0

    def _repeating(self, name: str, work: Callable[[], float]) -> Worker:
        failures = 0

        def guarded() -> float:
            nonlocal failures
            try:
                delay = work()
            except Exception as error:  # whatever it is, the thread must go on
                if not self._stopping:
                    is_bug = not isinstance(error, HotplugError)
                    log.warning("waiting", source=name, error=str(error), exc_info=is_bug, once=True)
                failures += 1
                return delay_after(error, failures, self._timing)
            failures = 0
            return delay

        return Worker(name, guarded)
