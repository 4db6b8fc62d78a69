"""ResizePools. In place of the definition's CEL, hotplug's own reader judges a spec."""

import functools
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime

import yaml

from hotplug.cluster.pools import check_spec
from hotplug.host.manifests import manifest
from hotplug.model.documents import nearest
from hotplug.model.pool import API_VERSION, KIND
from hotplug.sim import checks
from hotplug.sim.api.errors import ApiError, Json
from hotplug.sim.api.patch import merge
from hotplug.sim.api.store import Revision, Store


@functools.cache
def definition() -> Json:
    """Its one version."""
    version: Json = yaml.safe_load(manifest("resizepool-crd.yaml"))["spec"]["versions"][0]
    return version


def check_pool(name: str, spec: Json) -> None:
    """Raises ValueError."""
    checks.name("metadata.name", name)
    for path, known in _unknown_fields(
        spec, definition()["schema"]["openAPIV3Schema"]["properties"]["spec"], "spec"
    ):
        raise ValueError(f"{path}: no such field. {nearest(path.rpartition('.')[2], known)}")
    check_spec(spec)


def _unknown_fields(value: object, schema: Json, path: str) -> Iterator[tuple[str, Json]]:
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _unknown_fields(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict) and (known := schema.get("properties")):
        for name, item in value.items():
            if name in known:
                yield from _unknown_fields(item, known[name], f"{path}.{name}")
            else:
                yield f"{path}.{name}", known


class Pools(Store):
    def __init__(self, revision: Revision) -> None:
        super().__init__(KIND, revision, API_VERSION)
        self.defined = True
        """Whether the cluster has their definition."""

    def apply(self, name: str, spec: Json) -> None:
        """Create the pool, or replace its spec."""
        if name in self:
            self.patch(name, {"spec": spec | {"$patch": "replace"}})
        else:
            self.create({"metadata": {"name": name}, "spec": spec})

    def create(self, document: Json, *, dry_run: bool = False) -> Json:
        name = document["metadata"]["name"]
        if name in self:
            raise ApiError(409, f'resizepools "{name}" already exists')
        created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        metadata = document["metadata"] | {"uid": str(uuid.uuid4()), "creationTimestamp": created}
        metadata["generation"] = 1
        pool = {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "metadata": metadata,
            "spec": document.get("spec", {}),
        }
        return self._admit(pool, dry_run)

    def patch(self, name: str, patch: Json, *, status: bool = False, dry_run: bool = False) -> Json:
        old = self.get(name).value
        merged = merge(old, patch, strategic=False)
        if merged["metadata"]["uid"] != old["metadata"]["uid"]:
            raise ApiError(409, "Precondition failed: the UID does not match")
        new = old | {part: merged.get(part, {}) for part in (("status",) if status else ("metadata", "spec"))}
        if new["spec"] != old["spec"]:
            new["metadata"] = new["metadata"] | {"generation": old["metadata"]["generation"] + 1}
        return old if new == old else self._admit(new, dry_run)

    def _admit(self, pool: Json, dry_run: bool) -> Json:
        name = pool["metadata"]["name"]
        try:
            check_pool(name, pool["spec"])
        except ValueError as error:
            refusal = ApiError(422, f'{KIND} "{name}" is invalid: {error}')
            field, _, problem = str(error).partition(": ")
            causes = [{"field": field, "message": problem}]
            refusal.status["details"] = {"name": name, "kind": KIND, "causes": causes}
            raise refusal from None
        return pool if dry_run else self.put(name, pool).value
