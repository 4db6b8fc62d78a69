"""Cluster-wide objects that are only ever applied, read and deleted, such as policies and roles."""

import uuid

from hotplug.sim.api.errors import ApiError, Json


class Objects:
    def __init__(self) -> None:
        self._objects: dict[tuple[str, str], Json] = {}

    def clear(self) -> None:
        self._objects.clear()

    def exists(self, plural: str, name: str) -> bool:
        return (plural, name) in self._objects

    def listing(self, plural: str) -> list[Json]:
        return [each for (kind, _), each in self._objects.items() if kind == plural]

    def get(self, plural: str, name: str) -> Json:
        if not self.exists(plural, name):
            raise ApiError(404, f'{plural} "{name}" not found')
        return self._objects[plural, name]

    def apply(self, plural: str, name: str, value: Json, *, dry_run: bool = False) -> Json:
        old = self._objects.get((plural, name))
        kept: Json = (
            old["metadata"] if old else {"uid": str(uuid.uuid4()), "generation": 0, "resourceVersion": "0"}
        )
        metadata = value.get("metadata", {}) | {
            key: kept[key] for key in ("uid", "generation", "resourceVersion")
        }
        new = value | {"metadata": metadata}
        if new != old:
            metadata["generation"] += not old or old.get("spec") != new.get("spec")
            metadata["resourceVersion"] = str(int(kept["resourceVersion"]) + (not dry_run))
        if not dry_run:
            self._objects[plural, name] = new
        return new

    def delete(self, plural: str, name: str) -> None:
        del self._objects[plural, name]
