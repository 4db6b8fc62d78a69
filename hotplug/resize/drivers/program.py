"""Run an operator's program, within bounds of time and output.

`subprocess.run` will not do. It keeps all output, waits for any child that has inherited a pipe, and
on a timeout kills only the program, whose children could then resize the machine much later.
"""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from hotplug.model.quantity import KIB, MIB

MOST_OUTPUT = MIB
_CHUNK = 64 * KIB
_POLL = 0.02


@dataclass(kw_only=True, slots=True)
class Outcome:
    status: int | None = None
    """None if the program had to be killed, and negative if something else killed it."""
    output: bytes = b""
    """It is longer than MOST_OUTPUT only if the program printed too much."""
    errors: bytes = b""
    """The end of standard error."""


def run(command: Sequence[str], request: bytes, *, directory: str, timeout: float, read: bool) -> Outcome:
    """Unless the program succeeds, all of its process group is killed. `read` asks for its output."""
    outcome = Outcome()
    with subprocess.Popen(
        command,
        cwd=directory,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE if read else subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for hotplug, and must not cut an unplug in half
    ) as process:
        try:
            _exchange(process, request, outcome, time.monotonic() + timeout)
        finally:
            if outcome.status != 0:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
    return outcome


def _exchange(process: subprocess.Popen[bytes], request: bytes, outcome: Outcome, deadline: float) -> None:
    with selectors.DefaultSelector() as selector:
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            os.set_blocking(pipe.fileno(), False)
            event = selectors.EVENT_WRITE if pipe is process.stdin else selectors.EVENT_READ
            selector.register(pipe, event, pipe)
        while outcome.status is None and len(outcome.output) <= MOST_OUTPUT and time.monotonic() < deadline:
            if not selector.get_map():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(deadline - time.monotonic())
            # Once it has ended, all that it wrote is in the pipes, and one more round reads that.
            outcome.status = process.poll()
            for key, _ in selector.select(_POLL if outcome.status is None else 0):
                if key.data is process.stdin:
                    request = more = _write(key.fd, request)
                elif key.data is process.stdout:
                    more = os.read(key.fd, MOST_OUTPUT)
                    outcome.output += more
                else:
                    more = os.read(key.fd, MOST_OUTPUT)
                    outcome.errors = (outcome.errors + more)[-_CHUNK:]
                if not more:
                    selector.unregister(key.data)
                    key.data.close()


def _write(descriptor: int, data: bytes) -> bytes:
    """What is still to be written."""
    try:
        return data[os.write(descriptor, data[:_CHUNK]) :]
    except BrokenPipeError:  # a program need not read its input
        return b""
