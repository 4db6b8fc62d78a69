"""Each host's memory, so that none is promised twice.

A hypervisor's figure is not enough. It leaves out the growth that is under way, and may show one that has
ended only seconds later. So a growth first claims its memory here, and what it has taken is counted by us
until a figure arrives that must include it.
"""

import threading
from dataclasses import dataclass, field

from hotplug.model.vm import Host

_FIGURE_LAG = 20
"""Proxmox gathers its figures every 10 s."""


@dataclass(slots=True)
class _Account:
    reported: int
    reported_at: float
    counted: int | None = None
    """The figure from before the recent changes, less those changes."""
    changed_at: float = float("-inf")
    claims: dict[str, int] = field(default_factory=dict)
    given_back: list[tuple[float, int]] = field(default_factory=list)
    """When, and how much."""

    @property
    def free(self) -> int:
        return self.reported if self.counted is None else min(self.reported, self.counted)


class HostLedger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._accounts: dict[Host, _Account] = {}

    def report(self, host: Host, free: int, *, asked_at: float) -> None:
        with self._lock:
            account = self._accounts.setdefault(host, _Account(free, asked_at))
            if asked_at >= account.reported_at:
                account.reported, account.reported_at = free, asked_at
            if not account.claims and asked_at > account.changed_at + _FIGURE_LAG:
                account.counted, account.given_back = None, []

    def free(self) -> dict[Host, int]:
        """Without the claims, for a planner that counts the growth under way by itself."""
        with self._lock:
            return {host: account.free for host, account in self._accounts.items()}

    def returning(self, now: float) -> dict[Host, int]:
        """What has just been given back, and is not yet in the figure. It is promised only once it is."""
        with self._lock:
            return {
                host: min(recent, account.counted - account.free)
                for host, account in self._accounts.items()
                if account.counted is not None
                and (recent := sum(amount for at, amount in account.given_back if now - at < _FIGURE_LAG))
            }

    def unclaimed(self, host: Host) -> tuple[int | None, bool]:
        """What a growth could claim, and whether another growth there is under way."""
        with self._lock:
            account = self._accounts.get(host)
            return (
                (account.free - sum(account.claims.values()), any(account.claims.values()))
                if account
                else (None, False)
            )

    def claim(self, host: Host, claimant: str, amount: int, *, reserve: int) -> bool:
        """Whether the host has so much above the reserve. One that reports no figure always has."""
        with self._lock:
            account = self._accounts.get(host)
            if account is None:
                return True
            if amount > 0 and amount > account.free - sum(account.claims.values()) - reserve:
                return False
            if account.counted is None:
                account.counted = account.reported
            account.claims[claimant] = max(amount, 0)
            return True

    def settle(self, host: Host, claimant: str, taken: int, *, now: float) -> None:
        """End a claim. `taken` is negative for memory that was given back."""
        with self._lock:
            account = self._accounts.get(host)
            if account and account.claims.pop(claimant, None) is not None and account.counted is not None:
                account.counted, account.changed_at = account.counted - taken, now
                if taken < 0:
                    account.given_back.append((now, -taken))
