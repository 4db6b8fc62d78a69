"""The cluster's deschedulers, found by the ConfigMaps that hold their policies."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from hotplug.cluster.api import Api, decode
from hotplug.cluster.reflector import list_objects
from hotplug.model.documents import parse_document
from hotplug.model.errors import InputError

PLUGIN = "RemovePodsViolatingNodeTaints"
# Its Helm chart, its own manifests, and OpenShift's operator. To list every ConfigMap could take minutes.
_PLACES = (
    {"labelSelector": "app.kubernetes.io/name=descheduler"},
    {"fieldSelector": "metadata.name=descheduler-policy-configmap"},
    {"fieldSelector": "metadata.namespace=openshift-kube-descheduler-operator"},
)


class _Taints(msgspec.Struct, rename="camel"):
    excluded_taints: list[str] | None = None
    included_taints: list[str] | None = None


class _Strategy(msgspec.Struct):
    enabled: bool = False
    params: _Taints | None = None


class _PluginConfig(msgspec.Struct):
    name: str = ""
    args: _Taints | None = None


class _PluginSet(msgspec.Struct):
    enabled: list[str] | None = None


class _Plugins(msgspec.Struct):
    deschedule: _PluginSet | None = None


class _Profile(msgspec.Struct, rename="camel"):
    plugin_config: list[_PluginConfig] | None = None
    plugins: _Plugins | None = None


class _Policy(msgspec.Struct):
    profiles: list[_Profile] | None = None
    strategies: dict[str, _Strategy] | None = None
    """In place of profiles, in v1alpha1."""


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Descheduler:
    config_map: str
    """NAMESPACE/NAME"""
    rules: tuple[_Taints, ...] | None
    """One for each use of the plugin that evicts for taints. None if the policy cannot be read."""

    def evicts_for(self, taint_key: str) -> bool:
        """For a NoSchedule taint with no value."""
        return any(
            taint_key not in (rule.excluded_taints or ())
            and (not rule.included_taints or taint_key in rule.included_taints)
            for rule in self.rules or ()
        )


def find_deschedulers(api: Api) -> list[Descheduler]:
    maps: dict[tuple[str, str], _ConfigMap] = {}
    for query in _PLACES:
        maps |= list_objects(api, "/api/v1/configmaps", query, lambda raw: decode(raw, _ConfigMap))[1]
    return [
        Descheduler(f"{namespace}/{name}", _read_rules(text))
        for (namespace, name), found in sorted(maps.items())
        for text in (found.data or {}).values()
        if "DeschedulerPolicy" in text
    ]


def _read_rules(text: str) -> tuple[_Taints, ...] | None:
    try:
        policy = msgspec.convert(parse_document(text.encode(), source="policy", strict=False), _Policy)
    except (InputError, msgspec.ValidationError):
        return None
    return tuple(_rules(policy))


def _rules(policy: _Policy) -> Iterator[_Taints]:
    if (strategy := (policy.strategies or {}).get(PLUGIN)) and strategy.enabled:
        yield strategy.params or _Taints()
    for profile in policy.profiles or ():
        plugins = profile.plugins.deschedule if profile.plugins else None
        if plugins and PLUGIN in (plugins.enabled or ()):
            arguments = (each.args for each in profile.plugin_config or () if each.name == PLUGIN)
            yield next(arguments, None) or _Taints()
