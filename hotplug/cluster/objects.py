"""The cluster-wide objects that `install --cluster` owns, applied and deleted by their manifests."""

from dataclasses import dataclass
from typing import Any

import msgspec
import yaml

from hotplug.cluster.api import Api, ApiError, decode


class _Content(msgspec.Struct):
    """The fields in which a change counts. Metadata moves by itself."""

    spec: Any = None
    rules: Any = None
    subjects: Any = None


@dataclass(frozen=True, slots=True)
class ClusterObject:
    document: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.document['kind']} {self.document['metadata']['name']}"

    @property
    def path(self) -> str:
        kind = self.document["kind"].lower()
        plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
        return f"/apis/{self.document['apiVersion']}/{plural}/{self.document['metadata']['name']}"

    def apply(self, api: Api, *, dry_run: bool = False) -> str:
        """`created` or `updated`; empty if it was there as it should be."""
        query = {"fieldManager": "hotplug", "force": "true"} | ({"dryRun": "All"} if dry_run else {})
        before = unless_missing(api, "GET", self.path)
        after = api.request(
            "PATCH", self.path, query=query, body=self.document, content_type="application/apply-patch+yaml"
        )
        if before is None:
            return "created"
        return "" if decode(before, _Content) == decode(after, _Content) else "updated"

    def delete(self, api: Api) -> bool:
        """Whether it was there."""
        return unless_missing(api, "DELETE", self.path) is not None


def objects_in(text: str) -> list[ClusterObject]:
    return [ClusterObject(document) for document in yaml.safe_load_all(text)]


def unless_missing(api: Api, method: str, path: str) -> bytes | None:
    try:
        return api.request(method, path)
    except ApiError as error:
        if error.status != 404:
            raise
        return None
