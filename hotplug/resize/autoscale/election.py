"""Leader election by a Lease, by client-go's rules: no clock is compared with another."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec
from msgspec import structs

from hotplug.cluster.api import Api, ApiError, decode
from hotplug.cluster.clock import ClusterClock
from hotplug.model.errors import HotplugError

LEASE_NAME = "hotplug-autoscaler"


class _Spec(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(msgspec.Struct, rename="camel"):
    metadata: dict[str, object]
    spec: _Spec = _Spec()
    api_version: str = "coordination.k8s.io/v1"
    kind: str = "Lease"


class Election:
    def __init__(
        self,
        api: Api,
        *,
        namespace: str,
        identity: str,
        duration: int = 15,
        clock: ClusterClock | None = None,
    ) -> None:
        self._clock = clock or ClusterClock(api.server_time)
        self._api, self._identity, self._duration = api, identity, duration
        self._path = (
            f"/apis/coordination.k8s.io/v1/namespaces/{quote(namespace, safe='')}/leases/{LEASE_NAME}"
        )
        self._seen: tuple[_Spec, float] = _Spec(), 0
        self._renewed: Callable[[], float] | None = None
        """Gives the seconds since the last renewal."""
        self.period = duration / 7.5
        self.holder = ""

    @property
    def leads(self) -> bool:
        """It stops well before another may start."""
        renewed = self._renewed
        return renewed is not None and renewed() < self._duration * 2 / 3

    def campaign(self) -> None:
        """Take the Lease if it is free, or renew it. Call it every `period` seconds."""
        began, lease = self._clock.stopwatch(), self._fetch()
        spec, now = (
            lease.spec,
            datetime.fromtimestamp(self._clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        )
        if spec != self._seen[0]:
            self._seen = spec, self._clock.uptime()
        self.holder = spec.holder_identity or ""
        if self.holder != self._identity:
            self._renewed = None
            if self.holder and self._clock.uptime() - self._seen[1] < (
                spec.lease_duration_seconds or self._duration
            ):
                return
            spec = _Spec(self._identity, self._duration, now, lease_transitions=spec.lease_transitions + 1)
        if self._store(lease, structs.replace(spec, renew_time=now)):
            self._renewed, self.holder = began, self._identity

    def resign(self) -> None:
        """So that the next leader need not wait."""
        led, self._renewed = self._renewed, None
        with suppress(HotplugError):  # then it runs out
            if led and (lease := self._fetch()).spec.holder_identity == self._identity:
                self._store(lease, structs.replace(lease.spec, holder_identity=None))

    def _fetch(self) -> _Lease:
        try:
            return decode(self._api.request("GET", self._path), _Lease)
        except ApiError as error:
            if error.status != 404:
                raise
            return _Lease({"name": LEASE_NAME})

    def _store(self, lease: _Lease, spec: _Spec) -> bool:
        """A PUT creates a Lease too, and unlike a POST can be allowed for one name alone."""
        try:
            self._api.request("PUT", self._path, body=structs.replace(lease, spec=spec))
        except ApiError as error:
            if error.status not in (409, 422):  # 422: another has just created it
                raise
            return False
        return True
