"""Where each distribution keeps its kubelet's arguments."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hotplug.host.sysroot import Sysroot, read_user_file
from hotplug.host.unitfiles import is_enabled, read_service
from hotplug.kubelet.flags import Flags, is_true, parse_flags
from hotplug.model.documents import SMALL, parse_document
from hotplug.model.errors import InputError

PROCESS_NAMES = frozenset({"kubelet", "k3s", "k3s-server", "k3s-agent", "kubelite"})
_SHORT = {"c": "config", "d": "data-dir"}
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
    talos = "ID=talos" in (sysroot.read_optional("/etc/os-release") or "").split()
    return Launch("talos" if talos else "kubeadm", command[1:])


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
    options = _rancher_options(sysroot, words, product, environment or {})

    def last(option: str, default: str = "") -> str:
        return (options.get(option) or [""])[-1] or default

    if is_true(last("disable-agent")):
        return None
    agent = f"{last('data-dir', f'/var/lib/rancher/{product}')}/agent"
    socket = "cri-dockerd/cri-dockerd" if is_true(last("docker")) else "containerd/containerd"
    name = last("node-name")
    if is_true(last("with-node-id")) and (own := sysroot.read_optional("/etc/rancher/node/id")):
        name = f"{name or sysroot.read('/proc/sys/kernel/hostname')}-{own}"
    defaults = {
        "kubeconfig": f"{agent}/kubelet.kubeconfig",
        "container-runtime-endpoint": last("container-runtime-endpoint", f"/run/k3s/{socket}.sock"),
        "hostname-override": name,
        "fail-swap-on": "false",
    }
    extra = [argument.lstrip("-") for argument in options.get("kubelet-arg", [])]
    if sysroot.exists(f"{agent}/etc/kubelet.conf.d"):
        # k3s copies a --config or --config-dir of the operator's into that directory.
        extra = [each for each in extra if each.partition("=")[0] not in ("config", "config-dir")]
        defaults["config-dir"] = f"{agent}/etc/kubelet.conf.d"
    else:
        defaults["eviction-hard"] = "imagefs.available<5%,nodefs.available<5%"
    return Launch(product, _kubelet_arguments(defaults, extra), words[1] == "server")


def _rancher_options(
    sysroot: Sysroot, words: Sequence[str], product: str, environment: Mapping[str, str]
) -> Flags:
    # Go takes a flag with one dash or with two.
    spelled = (
        re.sub(r"^--?([^-=][^=]*)", lambda flag: f"--{_SHORT.get(flag[1], flag[1])}", w) for w in words
    )
    flags = parse_flags(list(spelled))
    inherited = {
        option: [value]
        for variable, option in _VARIABLES.items()
        if (value := environment.get(f"{product.upper()}_{variable}"))
    }
    main = (inherited.get("config") or flags.get("config", [f"/etc/rancher/{product}/config.yaml"]))[-1]
    drop_ins = sorted(n for n in sysroot.names(f"{main}.d") if n.lower().endswith((".yaml", ".yml")))
    options: Flags = {}
    for path in map(sysroot.path, (main, *(f"{main}.d/{drop_in}" for drop_in in drop_ins))):
        if os.path.isfile(path):
            data = read_user_file(path, cure=f"Check the --config of {product}.")
            for key, value in parse_document(data, source=path, strict=False).items():
                items = value if isinstance(value, list) else [value]
                values = [str(item) for item in items if item is not None]
                option = str(key).removesuffix("+")
                options[option] = (options.get(option, []) if key != option else []) + values
    # The files' keys become flags ahead of the real ones: lists add up, and both outrank the environment.
    for option, values in flags.items():
        options[option] = options.get(option, []) + values
    return inherited | options


def _kubelet_arguments(defaults: dict[str, str], extra: Sequence[str]) -> list[str]:
    """`name=value` replaces the default, `name+=value` follows it, and `name-=value` precedes it."""
    given: Flags = {}
    for argument in filter(None, extra):
        key, equals, value = argument.partition("=")
        name, new = key.rstrip("+-"), [value if equals else "true"]
        earlier = given.get(name, [defaults[name]] if name != key and name in defaults else [])
        given[name] = new + earlier if key.endswith("-") else earlier + new
    merged = {name: [value] for name, value in defaults.items()} | given
    return [f"--{name}={value}" for name, values in merged.items() for value in values]


def _microk8s(sysroot: Sysroot, command: Sequence[str]) -> Launch:
    flags = parse_flags(command)
    path = sysroot.path(flags.get("kubelet-args-file", [f"{_MICROK8S['SNAP_DATA']}/args/kubelet"])[-1])
    text = os.fsdecode(read_user_file(path, cure="Check the MicroK8s installation."))
    if len(text) > SMALL.characters:
        raise InputError(f"{path}: over {SMALL.characters:,} characters. Check that this is the right file.")
    for variable, value in _MICROK8S.items():
        text = text.replace(f"${{{variable}}}", value).replace(f"${variable}", value)
    # This is no shell: only a whole line is a comment, and quotes are dropped wherever they stand.
    lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
    arguments = re.sub("[\"']", "", " ".join(lines)).split()
    return Launch("microk8s", arguments, flags.get("start-control-plane", ["true"])[-1] != "false")
