"""Pods whose memory in use moves at a steady rate."""

import threading
import time

from hotplug.sim.pods import Pods
from hotplug.sim.world import World

_PERIOD = 0.1


class Load:
    def __init__(self, world: World, pods: Pods) -> None:
        self._world, self._pods = world, pods
        self._goals: dict[str, tuple[int, int]] = {}
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    def move(self, name: str, size: int, *, rate: int) -> None:
        """`rate` is in bytes a second. It ends early if the pod does."""
        with self._world.lock:
            self._goals[self._pods.get(name).key] = size, rate
            self._thread = self._thread or self._world.spawn(self._run)

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()

    def _run(self) -> None:
        before = time.monotonic()
        while not self._closing.wait(_PERIOD):
            now = time.monotonic()
            with self._world.lock:
                self._goals = {
                    key: goal for key, goal in self._goals.items() if self._step(key, now - before)
                }
            before = now

    def _step(self, key: str, seconds: float) -> bool:
        """Whether it has further to go."""
        if key not in self._pods or (pod := self._pods.get(key)).phase == "Failed":
            return False
        size, rate = self._goals[key]
        if pod.phase == "Running":
            most = int(rate * seconds)
            self._pods.set_memory_use(key, pod.memory_use + max(-most, min(most, size - pod.memory_use)))
        return pod.memory_use != size
