"""The resizes under way, each in a thread of its own, and the records that they leave on their Nodes."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import structlog

from hotplug.cluster.api import Api
from hotplug.cluster.client import Cluster
from hotplug.model.errors import HotplugError
from hotplug.model.node import Node, NodePatch
from hotplug.model.stored import encode
from hotplug.planning.autoscaling import messages
from hotplug.planning.autoscaling.nodes import ClusterNode
from hotplug.planning.autoscaling.record import RECORD, Record, decode_record
from hotplug.planning.autoscaling.snapshot import Resize
from hotplug.resize.autoscale.events import EventPoster
from hotplug.resize.autoscale.metrics import Metrics
from hotplug.resize.hypervisors import Hypervisor
from hotplug.resize.operation import resize_node
from hotplug.resize.options import Options, Result

_WATCH_LAG = 60

log = structlog.get_logger()


class OvertakenError(HotplugError):
    """The record is no longer the one that the plan was made from. The watch brings the new one."""


def store(api: Api, name: str, record: Record) -> None:
    def follow(stored: Record) -> Record:
        if stored.serial != record.serial - 1:
            raise OvertakenError
        return record

    _update(api, name, follow)


def _update(api: Api, name: str, change: Callable[[Record], Record]) -> Record:
    def read(node: Node) -> Record:
        try:
            return decode_record(node.annotations.get(RECORD, ""))
        except ValueError:
            raise OvertakenError from None

    return read(
        Cluster(api, name).update(lambda node: NodePatch(annotations={RECORD: encode(change(read(node)))}))
    )


@dataclass(slots=True)
class _Job:
    step: Resize
    cancel: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)
    written: int = 0
    """The serial of the last record that it stored."""
    ended: float = math.inf


class Jobs:
    def __init__(
        self, api: Api, options: Options, events: EventPoster, metrics: Metrics, changed: Callable[[], None]
    ) -> None:
        self._api, self._options, self._events, self._metrics = api, options, events, metrics
        self._changed = changed
        self._jobs: dict[str, _Job] = {}
        self._stopping = False

    @property
    def nodes(self) -> frozenset[str]:
        return frozenset(self._jobs)

    def overlay(self, nodes: Sequence[ClusterNode]) -> list[ClusterNode]:
        """The nodes, with the attempts that the watch has yet to show.

        A job counts until the watch has shown its last write, which came after the Node's new capacity.
        """
        serials = {
            each.name: each.scaling.record.serial
            for each in nodes
            if each.scaling and each.name in self._jobs
        }
        for name, job in list(self._jobs.items()):
            waited = time.monotonic() - job.ended
            if waited >= 0 and (serials.get(name, math.inf) >= job.written or waited > _WATCH_LAG):
                del self._jobs[name]

        def with_attempt(node: ClusterNode) -> ClusterNode:
            record = self._jobs[node.name].step.record
            if node.scaling and node.scaling.record.serial < record.serial:
                return replace(node, scaling=replace(node.scaling, record=record))
            return node

        return [with_attempt(each) if each.name in self._jobs else each for each in nodes]

    def start(self, step: Resize, hypervisor: Hypervisor) -> None:
        job = self._jobs[step.node] = _Job(step)
        threading.Thread(target=self._run, args=(job, hypervisor), name=step.node, daemon=True).start()

    def cancel_shrink(self, node: str, pod: str) -> None:
        job = self._jobs[node]
        if not (job.cancel.is_set() or job.step.resumed):  # one that is resumed is being undone already
            log.info("cancelling the shrink", node=node, pod=pod)
            job.cancel.set()

    def stop(self, patience: float) -> None:
        """End each at its next safe point. What is left, the next leader picks up."""
        self._stopping, deadline = True, time.monotonic() + patience
        for job in self._jobs.values():
            job.cancel.set()
        for job in self._jobs.values():
            job.done.wait(max(0, deadline - time.monotonic()))

    def _run(self, job: _Job, hypervisor: Hypervisor) -> None:
        step = job.step
        try:
            store(self._api, step.node, step.record)
            job.written = step.record.serial
            self._conclude(job, self._resize(job, hypervisor))
        except OvertakenError:
            pass
        except HotplugError as error:  # if the attempt was stored, a later pass picks it up
            log.warning("record not stored", node=step.node, error=str(error))
        finally:
            job.ended = time.monotonic()
            job.done.set()
            self._changed()

    def _resize(self, job: _Job, hypervisor: Hypervisor) -> Result:
        step, attempt, began = job.step, job.step.record.attempt, time.monotonic()
        assert attempt
        if step.warning:
            self._events.post(step.node, step.warning)
        for pod in step.pods:
            self._events.post(pod, messages.growing(step.node, attempt))
        verb = "picking up" if step.resumed else "growing" if attempt.grows else "shrinking"
        log.info(
            verb,
            node=step.node,
            size=str(attempt.start),
            to=str(attempt.to),
            pods=[p.label for p in step.pods],
        )
        try:
            result = resize_node(
                self._api,
                [hypervisor],
                step.node,
                step.wanted,
                self._options,
                say=lambda text: log.info("progress", node=step.node, step=text),
                cancel=job.cancel,
            )
        except Exception as error:  # a driver's bug benches the node, like any other failure
            log.exception("resize crashed", node=step.node)
            result = Result(node=step.node, error=HotplugError(str(error)))
        seconds = time.monotonic() - began
        self._metrics.show_resize(result, grows=attempt.grows, seconds=seconds)
        facts = {"error": str(result.error)} if result.error else {}
        say = log.warning if result.status == "failed" else log.info
        say(
            result.status,
            node=step.node,
            size=str(result.after or "unknown"),
            seconds=round(seconds, 2),
            **facts,
        )
        for warning in result.warnings:
            log.warning("warning", node=step.node, text=warning)
        return result

    def _conclude(self, job: _Job, result: Result) -> None:
        step, now = job.step, time.time()
        if result.error and self._stopping:
            return
        grew = bool(step.record.attempt and step.record.attempt.grows)
        status = "unfinished" if result.unplug_unfinished else result.status
        record = _update(self._api, step.node, lambda stored: stored.after(status, grows=grew, now=now))
        job.written = record.serial
        if record.failures:
            event = messages.failed(step.node, record.benched_until - now)
            self._events.post(step.node, event)
            for pod in step.pods:
                self._events.post(pod, event)
