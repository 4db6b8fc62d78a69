"""The daemon: everything that wakes the two workers, and the watchdog that depends on them."""

import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import structlog
from prometheus_client import CollectorRegistry

from hotplug import __version__
from hotplug.cluster.worker import Worker
from hotplug.daemon.endpoint import Endpoint
from hotplug.daemon.loops import Loops
from hotplug.daemon.metrics import Metrics
from hotplug.daemon.plans import Planner, PlanResponder
from hotplug.daemon.poll import fingerprint
from hotplug.daemon.presence import Presence
from hotplug.daemon.readiness import Examination
from hotplug.daemon.recorder import ErrorRecorder
from hotplug.host.notify import notify, watchdog_period
from hotplug.host.sysroot import HostError
from hotplug.host.uevents import Uevents
from hotplug.model.errors import HotplugError
from hotplug.reconcile.containers.reconciler import ContainerReconciler
from hotplug.reconcile.node import NodeReconciler
from hotplug.reconcile.observe import Observer
from hotplug.reconcile.timers import SettleTimers

_DEFAULT_PATIENCE = 60
_POD_DELAY = 0.2
"""A pod that starts changes several times, and one pass will do for those."""
_WATCH_PAUSE = 0.05
_REOPEN_IN_CHECKS = 60

log = structlog.get_logger()


class Daemon:
    def __init__(
        self,
        observer: Observer,
        machine: NodeReconciler,
        containers: ContainerReconciler,
        timers: SettleTimers,
        examine: Callable[[], Examination],
        planner: Planner,
        *,
        dry_run: bool = False,
    ) -> None:
        self._observer, self._timers = observer, timers
        self._settings = observer.settings
        self._dry_run = dry_run
        self.metrics = Metrics()
        self._recorder = ErrorRecorder(observer, dry_run=dry_run)
        self._loops = Loops(
            observer, machine, containers, timers, self._recorder, self.metrics, examine, dry_run=dry_run
        )
        self._workers = (self._loops.machine, self._loops.containers.worker)
        responder = PlanResponder(observer.cluster, planner, observer.clock)
        self._plans = Worker(
            "plan", lambda: None if dry_run else self._loops.guarded("plan", responder.respond)
        )
        self._patience = watchdog_period() or _DEFAULT_PATIENCE
        self._stopped = threading.Event()
        self._alarm, self._bell = socket.socketpair()
        self._uevents: Uevents | None = None
        self._presence = Presence(observer)
        self._reopen_at = 0.0
        self._infeasible: set[str] = set()

    def stop(self) -> None:
        """Safe in a signal handler. The hold stays, so that a restart or an upgrade causes no flap."""
        with suppress(OSError):
            self._bell.send(b"x")

    def healthy(self) -> bool:
        return not any(worker.is_stuck(self._patience) for worker in self._workers)

    def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._alarm)
            stack.enter_context(self._bell)
            if not self._dry_run:
                stack.callback(self._presence.close)
                if not self._await_turn():
                    return
            stack.callback(self._finish)
            # Before the first look, so that nothing falls between the two; and before gRPC, as it may fork.
            self._open_uevents()
            last = fingerprint(self._observer)
            for worker in (
                *self._workers,
                self._loops.readiness.worker,
                self._loops.witness.worker,
                self._loops.events.worker,
                self._plans,
            ):
                worker.thread.start()
            for source, watch in (("node-watch", self._watch_node), ("pod-watch", self._watch_pods)):
                threading.Thread(target=self._keep, args=(source, watch), name=source, daemon=True).start()
            self._serve(stack, self.metrics.registry)
            log.info("started", version=__version__, dry_run=self._dry_run)
            notify("READY=1")
            self._listen(last)
            notify("STOPPING=1")

    def _await_turn(self) -> bool:
        """False if it is stopped first. Meanwhile it is healthy, and has no figures to show."""
        if not (other := self._presence.take()):
            return True
        log.info("standing by", running=other)
        with ExitStack() as stack:
            if self._settings.pod:  # for its probe
                self._serve(stack, CollectorRegistry())
            while self._presence.take():
                notify("READY=1\nWATCHDOG=1")
                if select.select([self._alarm], [], [], self._settings.tick)[0]:
                    return False
        return True

    def _serve(self, stack: ExitStack, registry: CollectorRegistry) -> None:
        if address := self._settings.metrics_address:
            try:
                stack.callback(Endpoint(address, registry, self.healthy).close)
            except HotplugError as error:  # no reason to leave the node unattended
                self._recorder.failing("metrics", str(error))

    def _finish(self) -> None:
        self._stopped.set()
        self._plans.stop()
        self._loops.stop()
        if self._uevents:
            self._uevents.close()
        self._observer.cluster.close()  # ends the watches

    def _listen(self, last: object) -> None:
        interval = self._settings.check_interval
        check_at = time.monotonic() + interval
        ping_at = 0.0
        while True:
            sources: list[socket.socket | Uevents] = [self._alarm, *filter(None, [self._uevents])]
            ready = select.select(sources, [], [], max(0, min(check_at, ping_at) - time.monotonic()))[0]
            if self._alarm in ready:
                return
            if ready:
                self._take_uevents()
            now = time.monotonic()
            if now >= check_at:
                check_at = now + interval
                if not self._dry_run and (other := self._presence.successor()):
                    log.info("giving way", to=other)
                    return
                self._loops.containers.report_if_stuck()
                if self._uevents is None and now >= self._reopen_at:
                    self._open_uevents()
                if (current := fingerprint(self._observer)) != last:
                    last = current
                    self._look_again()
            if now >= ping_at:
                ping_at = now + self._patience / 4
                if self.healthy():
                    notify("WATCHDOG=1")
                else:
                    log.error("a loop is stuck; leaving the watchdog to restart the daemon", once=True)

    def _look_again(self) -> None:
        self._loops.machine.wake_when_quiet(self._settings.debounce)
        # The machine's pass wakes the containers' sooner, unless it is waiting on the API server.
        self._loops.containers.worker.wake(self._timers.containers_wait)

    def _open_uevents(self) -> None:
        try:
            self._uevents = Uevents(self._observer.sysroot)
            self._recorder.working("uevents")
        except HostError as error:
            self._reopen_at = time.monotonic() + _REOPEN_IN_CHECKS * self._settings.check_interval
            self._recorder.failing("uevents", str(error))

    def _take_uevents(self) -> None:
        if self._uevents:
            try:
                if not self._uevents.drain():
                    return
            except HostError as error:
                self._uevents.close()
                self._uevents = None
                self.metrics.errors.labels("uevents").inc()
                self._recorder.failing("uevents", str(error))
        self._look_again()

    def _keep(self, source: str, watch: Callable[[], float]) -> None:
        def attempt() -> float:
            try:
                return watch()
            except HotplugError:
                if self._stopped.is_set():  # we cut it off ourselves
                    return 0
                raise

        while not self._stopped.wait(self._loops.guarded(source, attempt)):
            pass

    def _watch_node(self) -> float:
        self._observer.cluster().nodes.follow(self._node_changed, period=self._settings.watch_timeout)
        return _WATCH_PAUSE

    def _watch_pods(self) -> float:
        self._observer.cluster().pods.follow(self._pods_changed, period=self._settings.watch_timeout)
        return _WATCH_PAUSE

    def _node_changed(self) -> None:
        self._loops.machine.wake()
        self._plans.wake()

    def _pods_changed(self) -> None:
        delay = min(_POD_DELAY, self._settings.check_interval)
        self._loops.containers.worker.wake(delay)
        pods = self._observer.cluster().pods.items() or ()
        infeasible = {pod.uid for pod in pods if pod.resize_infeasible}
        if self._loops.unplugged or infeasible != self._infeasible:
            self._infeasible = infeasible
            self._loops.machine.wake(delay)
