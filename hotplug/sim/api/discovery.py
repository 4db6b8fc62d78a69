"""What kubectl asks before it does anything: which kinds there are, and who checks their fields."""

from hotplug.model.pool import API_VERSION, KIND
from hotplug.sim.api.errors import Json

_READ = ["get", "list", "watch"]
_RESOURCES: dict[str, list[Json]] = {
    "v1": [
        {"name": "nodes", "kind": "Node", "shortNames": ["no"], "verbs": [*_READ, "patch"]},
        {
            "name": "pods",
            "kind": "Pod",
            "shortNames": ["po"],
            "verbs": [*_READ, "delete"],
            "namespaced": True,
        },
        {"name": "events", "kind": "Event", "shortNames": ["ev"], "verbs": _READ, "namespaced": True},
    ],
    API_VERSION: [{"name": "resizepools", "kind": KIND, "verbs": [*_READ, "create", "patch", "delete"]}],
}
_PREFIXES = {"api/v1": "v1", f"apis/{API_VERSION}": API_VERSION}


def pool_group() -> Json:
    name, _, version = API_VERSION.partition("/")
    only = {"groupVersion": API_VERSION, "version": version}
    return {"name": name, "versions": [only], "preferredVersion": only}


def discover(path: str) -> Json | None:
    path = path.strip("/")
    if path == "api":
        return {"kind": "APIVersions", "versions": ["v1"]}
    if version := _PREFIXES.get(path):
        resources = [
            {"singularName": each["kind"].lower(), "namespaced": False} | each for each in _RESOURCES[version]
        ]
        return {"kind": "APIResourceList", "groupVersion": version, "resources": resources}
    if path == "openapi/v3":
        return {"paths": {each: {"serverRelativeURL": f"/openapi/v3/{each}"} for each in _PREFIXES}}
    if (prefix := path.removeprefix("openapi/v3/")) in _PREFIXES:
        return _openapi(prefix)
    return None


def _openapi(prefix: str) -> Json:
    """It says only that the server checks fields, so that kubectl needs no schema."""
    group, _, version = _PREFIXES[prefix].rpartition("/")
    paths = {}
    for each in _RESOURCES[_PREFIXES[prefix]]:
        patch = {
            "parameters": [{"name": "fieldValidation", "in": "query"}],
            "requestBody": {"content": {"application/merge-patch+json": {}}},
            "x-kubernetes-group-version-kind": {"group": group, "version": version, "kind": each["kind"]},
        }
        paths[f"/{prefix}/{each['name']}/{{name}}"] = {"patch": patch}
    return {"openapi": "3.0.0", "info": {"title": "Simulated", "version": version}, "paths": paths}
