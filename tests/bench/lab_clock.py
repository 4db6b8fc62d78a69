"""Timing in the lab, by watches on the host."""

import time

from tests.e2e.api import Recorder

# The kubelet waits 10 to 10.4 s between status writes.
STATUS_PERIOD = 10.2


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

    def first(self, test):
        return next((when for when, version in self.versions if test(version)), None)
