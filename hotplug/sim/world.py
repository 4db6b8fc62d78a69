"""What every part of a simulated node shares: one lock, one clock, and the hooks on writes."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from hotplug.sim.tree import Tree

_UPTIME_AT_START = 600


@dataclass(frozen=True, slots=True)
class Write:
    """One write from outside. Hooks see it once it has taken effect, and before it is answered."""

    kind: Literal["api", "cri", "systemd", "file"]
    target: str
    """`PATCH /api/v1/...`, `namespace/pod/container`, a unit, or a path in the sysroot."""
    value: Any


class Clock:
    """The node's wall clock, which can run ahead of the real one."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.offset = 0.0
        self._boot = int(time.time()) - _UPTIME_AT_START
        self._publish()

    def now(self) -> float:
        return time.time() + self.offset

    def stamp(self) -> str:
        return datetime.fromtimestamp(self.now(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def ticks(self) -> int:
        """Time since boot, as /proc/PID/stat counts it."""
        return int((self.now() - self._boot) * 100)

    def advance(self, seconds: float) -> None:
        """Let time pass without waiting for it."""
        self.offset += seconds

    def jump(self, seconds: int) -> None:
        """Set the clock. Uptime stays, so the boot time moves, and every process's start with it."""
        self.offset += seconds
        self._boot += seconds
        self._publish()

    def reboot(self) -> None:
        self.advance(10)
        self._boot = int(self.now()) - 5
        self._publish()

    def _publish(self) -> None:
        self._tree.write("proc/stat", f"cpu  0 0 0 0 0 0 0 0 0 0\nbtime {self._boot}")


class World:
    def __init__(self, tree: Tree, beside: "World | None" = None) -> None:
        """The nodes of one cluster share their lock."""
        self.tree = tree
        self.clock = Clock(tree)
        self.lock: threading.RLock = beside.lock if beside else threading.RLock()
        self.hooks: list[Callable[[Write], object]] = []
        self.errors: list[BaseException] = []
        """What went wrong in a server's thread or a hook. The node raises the first as it closes."""

    def announce(self, write: Write) -> None:
        for hook in tuple(self.hooks):
            try:
                hook(write)
            except BaseException as error:  # pytest.fail is no Exception
                self.errors.append(error)

    def spawn(self, work: Callable[..., object], *arguments: object) -> threading.Thread:
        def guarded() -> None:
            try:
                work(*arguments)
            except Exception as error:
                self.errors.append(error)

        thread = threading.Thread(target=guarded, name="sim", daemon=True)
        thread.start()
        return thread
