"""ResizePools on the wire. Their definition is optional, and may come or go at any time."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from hotplug.cluster.api import Api, ApiError, decode
from hotplug.cluster.objects import unless_missing
from hotplug.cluster.reflector import Reflector
from hotplug.model.errors import FieldError
from hotplug.model.pool import (
    API_VERSION,
    NodeSelector,
    Pool,
    PoolSpec,
    PoolStatus,
    describe_error,
    parse_part,
)
from hotplug.model.text import printable
from hotplug.planning.pools.schedules import schedule_problems

_GROUP = f"/apis/{API_VERSION}"
POOLS = f"{_GROUP}/resizepools"


class _Metadata(msgspec.Struct):
    name: str
    uid: str = ""
    generation: int = 1


class _Pool(msgspec.Struct):
    metadata: _Metadata
    spec: dict[str, Any] = {}
    status: Any = None


def read_pool(raw: bytes) -> Pool:
    """One whose spec is wrong still claims its nodes, which would otherwise go by their annotations."""
    wire = decode(raw, _Pool)
    selector, spec, error, status = None, None, "", PoolStatus()
    with suppress(FieldError):
        selector = parse_part(wire.spec.get("nodeSelector"), NodeSelector).requirements
    try:
        spec = parse_part(wire.spec, PoolSpec)
    except FieldError as problem:
        error = printable(describe_error(problem), 300)
    with suppress(msgspec.ValidationError):
        status = msgspec.convert(wire.status, PoolStatus)
    meta = wire.metadata
    return Pool(
        name=meta.name,
        uid=meta.uid,
        generation=meta.generation,
        selector=selector,
        spec=spec,
        error=error,
        status=status,
    )


def check_spec(given: object) -> None:
    """Raises ValueError, with the cure, for a spec that the API server would refuse."""
    try:
        spec = parse_part(given, PoolSpec)
    except FieldError as error:
        raise ValueError(describe_error(error)) from None
    for problem in schedule_problems(spec, time.time()):
        raise ValueError(problem)


def write_status(api: Api, pool: Pool, status: PoolStatus) -> None:
    """The UID keeps it off a namesake that has replaced the pool."""
    body = {"metadata": {"uid": pool.uid}, "status": status}
    path = f"{POOLS}/{quote(pool.name, safe='')}/status"
    api.request("PATCH", path, body=body, content_type="application/merge-patch+json")


class PoolReflector(Reflector[Pool]):
    """While the cluster has no definition, it has no pools."""

    def __init__(self, api: Api, *, resume_within: float, look_again: float) -> None:
        """`look_again` is the time between two looks for the definition."""
        super().__init__(api, POOLS, selector="", read=read_pool, resume_within=resume_within)
        self._look_again, self._undefined = look_again, False
        self._interrupted = threading.Event()

    def items(self) -> list[Pool] | None:
        return [] if self._undefined else super().items()

    def refresh(self) -> list[Pool]:
        try:
            pools = super().refresh()
        except ApiError as error:
            self._expect_undefined(error)
            return []
        self._undefined = False
        return pools

    def follow(self, changed: Callable[[], None], *, period: float) -> None:
        try:
            super().follow(changed, period=period)
        except ApiError as error:
            self._expect_undefined(error)
            changed()
            while not (self._interrupted.wait(self._look_again) or self._is_defined()):
                pass

    def interrupt(self) -> None:
        self._interrupted.set()
        super().interrupt()

    def _is_defined(self) -> bool:
        return unless_missing(self._api, "GET", _GROUP) is not None

    def _expect_undefined(self, error: ApiError) -> None:
        """An account with no right to pools gets 403 whether or not they are defined. Discovery tells."""
        if error.status not in (403, 404) or self._is_defined():
            if error.status == 403:
                cure = "The autoscaler must list and watch resizepools, and patch resizepools/status."
                raise ApiError(error.fact, status=403, cure=cure) from None
            raise error
        self._undefined = True
