"""Snapshot, plan, execute, and repeat, for as long as this process leads."""

import random
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import structlog

from hotplug.cluster.api import Api, ApiError
from hotplug.cluster.reflector import Reflector
from hotplug.model.errors import HotplugError
from hotplug.planning.autoscaling.giveback import Demand
from hotplug.planning.autoscaling.plan import Plan, plan
from hotplug.planning.autoscaling.snapshot import CancelShrink, Explain, Policy, Resize, Store
from hotplug.resize.autoscale.election import Election
from hotplug.resize.autoscale.events import EventPoster
from hotplug.resize.autoscale.jobs import Jobs, OvertakenError, store
from hotplug.resize.autoscale.machines import Surveyor
from hotplug.resize.autoscale.metrics import Metrics
from hotplug.resize.autoscale.view import ClusterView
from hotplug.resize.hypervisors import Hypervisor
from hotplug.resize.options import AUTOSCALER, Options

_WATCH_PERIOD = 300
_STORING_SECONDS = 1
_STUCK_AFTER = 180

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True, slots=True)
class Timing:
    batch: float = 1
    """How long a pass waits after a change, for the pods that come with it."""
    tick: float = 5
    twins: float = 5
    """How long a machine that has been found waits for the other hypervisors' answers."""
    retry_max: float = 30
    shutdown: float = 20
    resize: Options = field(default_factory=Options)


class Autoscaler:
    def __init__(
        self, api: Api, hypervisors: list[Hypervisor], election: Election, policy: Policy, timing: Timing
    ) -> None:
        self._api, self._election, self._policy, self._timing = api, election, policy, timing
        self._wake, self._stopped = threading.Event(), threading.Event()
        self.metrics = Metrics(policy)
        self._view, self._events = ClusterView(api), EventPoster(api)
        self._surveyor = Surveyor(hypervisors, self._wake.set, patience=timing.twins)
        options = replace(timing.resize, by=AUTOSCALER, host_reserve=policy.host_reserve)
        self._jobs = Jobs(api, options, self._events, self.metrics, self._wake.set)
        self._demand: Mapping[str, Demand] = {}
        self._behind = set(self._view.reflectors)
        """The watches that have not listed their objects since they started or failed."""
        self._watching = False
        self._beat = time.monotonic()

    def healthy(self) -> bool:
        return time.monotonic() - self._beat < _STUCK_AFTER

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()

    def run(self) -> None:
        """Raises HotplugError if the cluster cannot be used from the start."""
        campaign = threading.Thread(target=self._repeat, args=("election", self._campaign), daemon=True)
        try:
            self._election.campaign()
            log.info("leading" if self._election.leads else "standing by", leader=self._election.holder)
            campaign.start()
            self._loop()
        finally:
            self._jobs.stop(self._timing.shutdown)
            self._stopped.set()
            if campaign.ident:
                campaign.join()
            self._election.resign()
            for reflector in self._view.reflectors.values():
                reflector.interrupt()
            self._surveyor.close()
            self._events.close()

    def _loop(self) -> None:
        while not self._stopped.is_set():
            self._wake.clear()
            self._beat, leads = time.monotonic(), self._election.leads
            self.metrics.show_leading(leads)
            if leads and not self._watching:
                self._watching = True
                for name, reflector in self._view.reflectors.items():
                    follow = partial(self._follow, name, reflector)
                    threading.Thread(target=self._repeat, args=(name, follow), daemon=True).start()
            if leads and not self._behind:
                self._reconcile()
            else:
                self._demand = {}  # a peak may have gone unseen
            busy = time.monotonic() - self._beat
            self._wake.wait(self._timing.tick)
            # A large cluster never stops changing, and the watches need their share of the time.
            self._stopped.wait(max(self._timing.batch, busy))

    def _reconcile(self) -> None:
        nodes = self._jobs.overlay(self._view.nodes.items() or [])
        snapshot = self._view.snapshot(time.time(), nodes, self._surveyor.inventory(nodes))
        snapshot = replace(snapshot, running=self._jobs.nodes)
        decided = plan(snapshot, self._policy, self._demand)
        self._demand = decided.demand
        self.metrics.show_pass(snapshot, decided, self._surveyor.health())
        if self._election.leads:
            self._execute(decided)

    def _execute(self, decided: Plan) -> None:
        explanations, records = [], []
        for step in decided.steps:
            match step:
                case Resize(record=record):
                    assert record.attempt
                    self._jobs.start(step, self._surveyor.hypervisor(step.hypervisor))
                    self.metrics.follow(step.pods, record.attempt.since)
                case CancelShrink():
                    self._jobs.cancel_shrink(step.node, step.pod.label)
                case Store():
                    records.append(step)
                case Explain():
                    explanations.append(step)
        self._events.explain(explanations)
        self._store(records)

    def _store(self, steps: list[Store]) -> None:
        """No pod waits for these, so those that there is no time for are planned again."""
        deadline = time.monotonic() + _STORING_SECONDS
        for step in steps:
            try:
                store(self._api, step.node, step.record)
            except OvertakenError:
                continue
            except HotplugError as error:
                log.warning("record not stored", node=step.node, error=str(error))
            if time.monotonic() > deadline:
                return

    def _campaign(self) -> None:
        led = self._election.leads
        if self._stopped.wait(self._election.period):
            return
        self._election.campaign()
        if self._election.leads != led:
            log.info("leading" if self._election.leads else "standing by", leader=self._election.holder)
            self._wake.set()

    def _follow(self, name: str, reflector: Reflector[Any]) -> None:
        def changed() -> None:
            self._behind.discard(name)
            self._wake.set()

        try:
            reflector.follow(changed, period=_WATCH_PERIOD)
        except BaseException:
            self._behind.add(name)
            raise

    def _repeat(self, name: str, work: Callable[[], None]) -> None:
        failures = 0
        while not self._stopped.is_set():
            try:
                work()
                failures = 0
            except Exception as error:  # whatever it is, the thread must go on
                if not self._stopped.is_set():
                    is_bug = not isinstance(error, HotplugError)
                    log.warning("waiting", source=name, error=str(error), exc_info=is_bug, once=True)
                failures += 1
                delay = min(2 ** min(failures, 16) / 10, self._timing.retry_max) * random.uniform(0.5, 1)
                self._stopped.wait(max(delay, error.retry_after if isinstance(error, ApiError) else 0))
