"""Where each distribution keeps its kubelet's arguments."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hotplug.host.sysroot import Sysroot, read_user_file
from hotplug.host.unitfiles import is_enabled, read_service
from hotplug.kubelet.flags import parse_flags
from hotplug.model.documents import parse_document
from hotplug.model.errors import InputError

PROCESS_NAMES = frozenset({"kubelet", "k3s", "k3s-server", "k3s-agent", "kubelite"})
_SHORT = {"-c": "--config", "-d": "--data-dir"}
_VARIABLES = {"CONFIG_FILE": "config", "DATA_DIR": "data-dir", "NODE_NAME": "node-name"}
_MICROK8S = {
    "SNAP_DATA": "/var/snap/microk8s/current",
    "SNAP_COMMON": "/var/snap/microk8s/common",
    "SNAP": "/snap/microk8s/current",
}


@dataclass(frozen=True, slots=True)
class Launch:
    distribution: str
    arguments: Sequence[str]
    hosts_control_plane: bool = False


def identify(sysroot: Sysroot, *, name: str, command: Sequence[str], unit: str | None) -> Launch | None:
    """None if this command runs no kubelet after all, as with `k3s kubectl` or `kubelet --version`."""
    if name.startswith("k3s"):
        words = command[0].split() if len(list(filter(None, command))) == 1 else list(command)
        return _running_k3s(sysroot, words, unit) if words[1:2] in (["server"], ["agent"]) else None
    if name == "kubelite":
        return _microk8s(sysroot, command)
    if {"version", "help"} & parse_flags(command).keys():
        return None
    for distribution, controller in (("rke2", "rke2-server.service"), ("k0s", "k0scontroller.service")):
        if any(f"/{distribution}/" in argument for argument in command):
            return Launch(distribution, command[1:], unit == controller)
    return Launch("kubeadm", command[1:])


def _running_k3s(sysroot: Sysroot, words: Sequence[str], unit: str | None) -> Launch | None:
    """k3s erases its arguments to hide the token, leaving `k3s server`. Only its unit still has them."""
    enabled = [name for name in ("k3s.service", "k3s-agent.service") if is_enabled(sysroot, name)]
    for service in filter(None, (read_service(sysroot, name) for name in ([unit] if unit else enabled))):
        for index, word in enumerate(service.command):
            if os.path.basename(word) == "k3s" and service.command[index + 1 : index + 2] == (words[1],):
                return rancher(sysroot, service.command[index:], environment=service.environment)
    return rancher(sysroot, words)


def rancher(
    sysroot: Sysroot,
    words: Sequence[str],
    product: str = "k3s",
    *,
    environment: Mapping[str, str] | None = None,
) -> Launch | None:
    """The kubelet that `k3s server|agent ...` starts, or RKE2, which is built from it."""
    flags = parse_flags(["".join((_SHORT.get(a, a), b, c)) for a, b, c in (w.partition("=") for w in words)])
    inherited = {
        option: [value]
        for variable, option in _VARIABLES.items()
        if (value := (environment or {}).get(f"{product.upper()}_{variable}"))
    }
    main = (inherited.get("config") or flags.get("config", [f"/etc/rancher/{product}/config.yaml"]))[-1]
    drop_ins = sorted(n for n in sysroot.names(f"{main}.d") if n.endswith((".yaml", ".yml")))
    options: dict[str, list[str]] = {}
    for name in (main, *(f"{main}.d/{drop_in}" for drop_in in drop_ins)):
        if sysroot.exists(name):
            for key, value in _read_k3s(sysroot.path(name)).items():
                values = [str(item) for item in (value if isinstance(value, list) else [value])]
                option = str(key).removesuffix("+")
                options[option] = (options.get(option, []) if key != option else []) + values
    # The file's keys become flags ahead of the real ones, so both outrank the environment.
    options = inherited | options | flags

    def last(option: str, default: str = "") -> str:
        return (options.get(option) or [default])[-1]

    if last("disable-agent").lower() == "true":
        return None
    agent = f"{last('data-dir', f'/var/lib/rancher/{product}')}/agent"
    socket = "cri-dockerd/cri-dockerd" if last("docker").lower() == "true" else "containerd/containerd"
    name = last("node-name")
    if last("with-node-id").lower() == "true" and (own := sysroot.read_optional("/etc/rancher/node/id")):
        name = f"{name or sysroot.read('/proc/sys/kernel/hostname')}-{own}"
    arguments = [
        f"--kubeconfig={agent}/kubelet.kubeconfig",
        f"--container-runtime-endpoint={last('container-runtime-endpoint', f'/run/k3s/{socket}.sock')}",
        f"--hostname-override={name}",
        "--fail-swap-on=false",
    ]
    extra = [f"--{argument.lstrip('-')}" for argument in options.get("kubelet-arg", [])]
    if sysroot.exists(f"{agent}/etc/kubelet.conf.d"):
        # k3s copies a --config or --config-dir of the operator's into that directory.
        extra = [argument for argument in extra if not argument.startswith(("--config=", "--config-dir="))]
        arguments.append(f"--config-dir={agent}/etc/kubelet.conf.d")
    elif "eviction-hard" not in parse_flags(extra):
        arguments.append("--eviction-hard=imagefs.available<5%,nodefs.available<5%")
    return Launch(product, arguments + extra, words[1] == "server")


def _read_k3s(path: str) -> dict[str, Any]:
    return parse_document(read_user_file(path, cure="Check k3s' --config."), source=path, strict=False)


def _microk8s(sysroot: Sysroot, command: Sequence[str]) -> Launch:
    flags = parse_flags(command)
    path = sysroot.path(flags.get("kubelet-args-file", [f"{_MICROK8S['SNAP_DATA']}/args/kubelet"])[-1])
    text = os.fsdecode(read_user_file(path, cure="Check the MicroK8s installation."))
    for variable, value in _MICROK8S.items():
        text = text.replace(f"${{{variable}}}", value).replace(f"${variable}", value)
    try:
        arguments = shlex.split(text, comments=True)
    except ValueError:
        raise InputError(f"{path}: a quote is not closed. Close it.") from None
    return Launch("microk8s", arguments, flags.get("start-control-plane", ["true"])[-1] != "false")
