"""The chart's DaemonSet and Deployment, which an uninstall finds and deletes."""

from dataclasses import dataclass

import msgspec

from hotplug.cluster.api import Api, ApiError, decode
from hotplug.cluster.retry import retry
from hotplug.host.clock import Clock


class _Variable(msgspec.Struct):
    name: str


class Container(msgspec.Struct):
    args: list[str] = []
    env: list[_Variable] = []


class _PodSpec(msgspec.Struct):
    containers: list[Container]


class _Template(msgspec.Struct):
    spec: _PodSpec


class _Spec(msgspec.Struct):
    template: _Template


class _Workload(msgspec.Struct):
    spec: _Spec


@dataclass(frozen=True, slots=True)
class Workload:
    """Its requests are repeated until they get past the API server's passing errors."""

    api: Api
    clock: Clock
    plural: str
    name: str
    """NAMESPACE/NAME."""

    def containers(self) -> list[Container]:
        """Those of its pods. There are none if it does not exist."""
        found = self._request("GET")
        return decode(found, _Workload).spec.template.spec.containers if found else []

    def delete(self) -> None:
        """It goes on existing until the last of its pods has ended."""
        self._request("DELETE", {"propagationPolicy": "Foreground"})

    def _request(self, method: str, body: object = None) -> bytes | None:
        namespace, _, name = self.name.partition("/")
        path = f"/apis/apps/v1/namespaces/{namespace}/{self.plural}/{name}"
        try:
            return retry(lambda: self.api.request(method, path, body=body), clock=self.clock)
        except ApiError as error:
            if error.status != 404:
                raise
            return None
