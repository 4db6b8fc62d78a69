"""Resize many nodes, a few at a time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from hotplug.resize.options import Result


def resize_each(
    names: Sequence[str],
    resize: Callable[[str], Result],
    *,
    at_once: int,
    cancel: threading.Event,
    despite_failures: bool = False,
) -> list[Result]:
    """After a failure no other node is begun, and those under way end. Skipped nodes have no result."""
    failed = threading.Event()

    def attempt(name: str) -> Result | None:
        if failed.is_set() or cancel.is_set():
            return None
        succeeded = False
        try:
            result = resize(name)
            succeeded = despite_failures or not result.error
            return result
        finally:
            if not succeeded:
                failed.set()

    with ThreadPoolExecutor(at_once) as pool:
        return [result for result in pool.map(attempt, names) if result]
