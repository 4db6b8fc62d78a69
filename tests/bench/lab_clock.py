"""Timing across the lab: events are timed in the guest, and the Node by a watch on the host."""

import contextlib
import json
import subprocess
import time
from pathlib import Path

from tests.e2e.api import Recorder
from tests.e2e.machine import SCRIPT

_AGENT = "/run/bench-agent.py"


class Agent:
    """The host's end of lab_agent.py."""

    def __init__(self, process):
        self._process = process

    def order(self, name, **arguments):
        print(json.dumps([name, arguments]), file=self._process.stdin, flush=True)
        return self.read()

    def read(self):
        line = self._process.stdout.readline()
        assert line, "the agent in the guest has died"
        return json.loads(line)

    def clock_offset(self):
        """What to add to a guest's time, by the quickest of several round trips: right to about 1 ms."""
        trips = []
        for _ in range(20):
            sent, guest, back = time.monotonic(), self.order("clock"), time.monotonic()
            trips.append((back - sent, (sent + back) / 2 - guest))
        return min(trips)[1]


@contextlib.contextmanager
def start_agent(lab):
    lab.write(_AGENT, Path(__file__).with_name("lab_agent.py").read_text())
    command = [SCRIPT, "ssh", f"exec /opt/project/bin/python3 {_AGENT}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Agent(process)


class _Stamped(list):
    def append(self, version):
        super().append((time.monotonic(), version))

    def __iadd__(self, versions):
        for version in versions:
            self.append(version)
        return self


class TimedRecorder(Recorder):
    """Its versions are (time of arrival, object)."""

    def __init__(self, api, path):
        super().__init__(api, path)
        self._versions = _Stamped()

    def first(self, test, *, after):
        return next((when for when, version in self.versions if when > after and test(version)), None)
