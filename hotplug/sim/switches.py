"""Fault switches: make a server's next few calls, or all of them, go wrong."""

import threading
from dataclasses import dataclass, field


@dataclass(slots=True)
class Switch:
    effect: str | int
    times: int | None
    """How many more calls it spoils; None is every call until healed."""
    method: str = ""
    target: str = ""
    healed: threading.Event = field(default_factory=threading.Event)


class Switches:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._set: list[Switch] = []

    def add(self, effect: str | int, times: int | None, method: str = "", target: str = "") -> None:
        with self._lock:
            self._set.append(Switch(effect, times, method, target))

    def take(self, method: str, *targets: str) -> Switch | None:
        """The switch that spoils this call, if any. An empty method or target matches every call."""
        with self._lock:
            for switch in self._set:
                if switch.times != 0 and switch.method in ("", method) and switch.target in ("", *targets):
                    if switch.times is not None:
                        switch.times -= 1
                    return switch
        return None

    def clear(self) -> None:
        with self._lock:
            for switch in self._set:
                switch.healed.set()
            self._set.clear()
