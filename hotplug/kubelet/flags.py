"""The kubelet's command line, turned into the configuration fields that it overrides."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from hotplug.model.errors import InputError

_BOOLEANS = (
    "cgroups-per-qos",
    "fail-swap-on",
    "rotate-certificates",
    "experimental-allocatable-ignore-eviction",
)
Flags = dict[str, list[str]]


def parse_flags(arguments: Sequence[str]) -> Flags:
    """Every value of every flag, in order."""
    flags: Flags = {}
    words = deque(arguments)
    while words and (word := words.popleft()) != "--":
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            name = name.replace("_", "-")
            if not equals:
                # The value of k3s' --kubelet-arg, and of its like, is itself a flag.
                takes_value = words and (name.endswith(("-arg", "-args")) or not words[0].startswith("-"))
                value = words.popleft() if takes_value and name not in _BOOLEANS else "true"
            flags.setdefault(name, []).append(value)
    return flags


def _last(values: list[str]) -> str:
    return values[-1]


def is_true(text: str) -> bool:
    return text.lower() in ("1", "t", "true")


def _items(values: list[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _pairs(values: list[str], separator: str = "=") -> dict[str, str]:
    pairs = {}
    for item in _items(values):
        name, found, value = item.partition(separator)
        if not found:
            raise ValueError(f'"{item}" lacks a "{separator}". Write NAME{separator}VALUE.')
        pairs[name.strip()] = value.strip()
    return pairs


def _reserved_memory(values: list[str]) -> list[dict[str, Any]]:
    entries = (entry.partition(":") for value in values for entry in re.split(r"\s*;\s*", value) if entry)
    return [{"numaNode": int(node), "limits": _pairs([limits])} for node, _, limits in entries]


_FIELDS: dict[str, tuple[str, Callable[[list[str]], object]]] = {
    "kube-reserved": ("kubeReserved", _pairs),
    "system-reserved": ("systemReserved", _pairs),
    "qos-reserved": ("qosReserved", _pairs),
    "eviction-soft": ("evictionSoft", lambda values: _pairs(values, "<")),
    "eviction-hard": ("evictionHard", lambda values: _pairs(values, "<")),
    "feature-gates": ("featureGates", lambda values: {k: is_true(v) for k, v in _pairs(values).items()}),
    "reserved-cpus": ("reservedSystemCPUs", _last),
    "reserved-memory": ("reservedMemory", _reserved_memory),
    "enforce-node-allocatable": ("enforceNodeAllocatable", _items),
    "cgroup-root": ("cgroupRoot", _last),
    "cgroup-driver": ("cgroupDriver", _last),
    "cgroups-per-qos": ("cgroupsPerQOS", lambda values: is_true(values[-1])),
    "fail-swap-on": ("failSwapOn", lambda values: is_true(values[-1])),
    "max-pods": ("maxPods", lambda values: int(values[-1])),
    "pods-per-core": ("podsPerCore", lambda values: int(values[-1])),
    "cpu-manager-policy": ("cpuManagerPolicy", _last),
    "cpu-manager-policy-options": ("cpuManagerPolicyOptions", _pairs),
    "memory-manager-policy": ("memoryManagerPolicy", _last),
    "container-runtime-endpoint": ("containerRuntimeEndpoint", _last),
    "node-status-update-frequency": ("nodeStatusUpdateFrequency", _last),
    "rotate-certificates": ("rotateCertificates", lambda values: is_true(values[-1])),
    # These have no field in the kubelet's file; the names are ours.
    "experimental-allocatable-ignore-eviction": ("flag:ignoreEviction", lambda values: is_true(values[-1])),
    "cert-dir": ("flag:certDir", _last),
    "root-dir": ("flag:rootDir", _last),
    "kubeconfig": ("flag:kubeconfig", _last),
    "hostname-override": ("flag:hostnameOverride", _last),
}


def overrides(flags: Flags) -> dict[str, Any]:
    fields = {}
    for flag, (field, read) in _FIELDS.items():
        if flag in flags:
            try:
                fields[field] = read(flags[flag])
            except ValueError as error:
                raise InputError(f"the kubelet's command line: --{flag}: {error}") from None
    return fields
