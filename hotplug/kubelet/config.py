"""Merge the kubelet's file, drop-ins and flags, in its own order and with its own quirks."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hotplug.host.sysroot import Sysroot, read_user_file
from hotplug.kubelet.fields import interpret
from hotplug.kubelet.flags import overrides, parse_flags
from hotplug.model.documents import parse_document
from hotplug.model.errors import InputError
from hotplug.model.kubelet import KubeletConfig

_DEFAULT_EVICTION = {"memory.available": "100Mi", "nodefs.available": "10%"}
_ENFORCE = "enforceNodeAllocatable"
_COMMAND_LINE = "the kubelet's command line"


def load_config(
    sysroot: Sysroot, arguments: Sequence[str], *, main_file: str | None = None, cwd: str = "/"
) -> KubeletConfig:
    """The configuration of a kubelet started with `arguments`. `main_file` replaces its --config."""
    flags = parse_flags(arguments)

    def located(flag: str) -> str | None:
        name = flags.get(flag, [""])[-1]
        return sysroot.path(os.path.join(cwd, name)) if name else None

    merged: dict[str, Any] = {}
    if main_file := main_file or located("config"):
        merged = _merge({}, _read(main_file))
        # Only loading the main file fills these in: with drop-ins or flags alone there are none.
        if "evictionHard" not in merged or merged.get("mergeDefaultEvictionSettings") is True:
            merged["evictionHard"] = _DEFAULT_EVICTION | merged.get("evictionHard", {})
    emptied = False
    if directory := located("config-dir"):
        # From 1.32 the main file is encoded again for the merge. That drops an empty list, and the default
        # then comes back. An empty list in a drop-in or a flag stays.
        if emptied := merged.get(_ENFORCE) == []:
            del merged[_ENFORCE]
        for path in _drop_ins(directory):
            merged = _merge(merged, _read(sysroot.follow(path)))
    fields = overrides(flags)
    fields["featureGates"] = merged.get("featureGates", {}) | fields.get("featureGates", {})
    config = interpret(merged | fields, source=_COMMAND_LINE)
    return replace(
        config,
        merge_restores_enforcement=emptied and _ENFORCE not in merged | fields,
        root_dir=os.path.join(cwd, config.root_dir),
        kubeconfig=config.kubeconfig and os.path.join(cwd, config.kubeconfig),
        rotated_certificate=config.rotated_certificate and os.path.join(cwd, config.rotated_certificate),
    )


def _read(path: str) -> dict[str, Any]:
    data = read_user_file(path, cure="Give the kubelet's configuration with --kubelet-config.")
    document = parse_document(data, source=path, strict=False)
    if not document:
        raise InputError(
            f"{path}: empty, which the kubelet refuses too. Add apiVersion and kind, or remove it."
        )
    if document.get("kind", "KubeletConfiguration") != "KubeletConfiguration":
        raise InputError(f"{path}: kind: not KubeletConfiguration. Check that this is the right file.")
    interpret(_merge({}, document), source=path)  # alone, so that an error names this file
    return document


def _drop_ins(directory: str) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: os.fsencode(entry.name))
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}. Check the kubelet's --config-dir.") from None
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _drop_ins(entry.path)
        elif entry.name.endswith(".conf"):
            yield entry.path


def _merge(base: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """A JSON merge patch."""
    merged = dict(base)
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict):
            inner = merged.get(name)
            merged[str(name)] = _merge(inner if isinstance(inner, dict) else {}, value)
        else:
            merged[str(name)] = value
    return merged
