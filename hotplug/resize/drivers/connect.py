"""Connect to a hypervisor, without locking its account.

vCenter locks an account after five failed logins in three minutes, for everybody who shares it. So logins
go one at a time, and a secret that has been refused is not tried again soon.
"""

import importlib
import threading
import time
from collections.abc import Callable

from hotplug.model.errors import InputError
from hotplug.model.vm import HypervisorError, LoginRefusedError
from hotplug.resize.config import Entry
from hotplug.resize.drivers import Driver

_REFUSAL_SECONDS = 15 * 60
_TURN_TIMEOUT = 30


class Connector:
    """Each call gives a new connection. Any thread may call it."""

    def __init__(self, entry: Entry, *, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._entry, self._monotonic = entry, monotonic
        self._lock = threading.Lock()
        self._refused_secret, self._refusal, self._retry_at = "", "", -float("inf")

    def __call__(self) -> Driver:
        try:
            module = importlib.import_module(f"hotplug.resize.drivers.{self._entry.driver}")
        except ModuleNotFoundError:
            cure = f"Install it: in hotplug's checkout, pip install '.[{self._entry.driver}]'"
            raise InputError(f"the library of the {self._entry.driver} driver is missing. {cure}") from None
        if not self._lock.acquire(timeout=_TURN_TIMEOUT):
            raise HypervisorError(f"an earlier login has had no answer in {_TURN_TIMEOUT} s.")
        try:
            return self._log_in(module.connect)
        finally:
            self._lock.release()

    def _log_in(self, connect: Callable[[Entry], Driver]) -> Driver:
        secret = self._entry.secret()
        if secret and secret == self._refused_secret and self._monotonic() < self._retry_at:
            raise LoginRefusedError(
                f"{self._refusal} To keep the account from being locked, that secret is tried only "
                f"every {_REFUSAL_SECONDS // 60} min."
            )
        try:
            return connect(self._entry)
        except LoginRefusedError as error:
            self._refused_secret, self._refusal = secret, str(error)
            self._retry_at = self._monotonic() + _REFUSAL_SECONDS
            raise
