"""The kubelet as systemd would start it, for when there is no process to read."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from hotplug.host.sysroot import Sysroot
from hotplug.host.unitfiles import Service, expand, is_enabled, read_service
from hotplug.kubelet.config import load_config
from hotplug.kubelet.distributions import Launch, identify, rancher
from hotplug.kubelet.flags import parse_flags
from hotplug.kubelet.process import find_running
from hotplug.model.errors import InputError, NoKubeletError
from hotplug.model.kubelet import Kubelet, KubeletConfig

_MICROK8S = "snap.microk8s.daemon-kubelite"
_KNOWN = ("kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent", "k0sworker", "k0scontroller", _MICROK8S)
_REPAIR_SECONDS = 45  # half of what systemd gives a start by default


@dataclass(frozen=True, slots=True)
class KubeletUnit:
    name: str
    launch: Launch
    cwd: str = "/"


@dataclass(frozen=True, slots=True)
class DropIn:
    path: str
    """Inside the sysroot."""
    text: str


def find_unit(sysroot: Sysroot, name: str | None = None) -> KubeletUnit | None:
    """The running kubelet's unit; else an enabled one; else any. It opens no kubelet configuration."""
    if name:
        names = [name if name.endswith(".service") else f"{name}.service"]
    elif (running := find_running(sysroot)) and running.unit:
        return KubeletUnit(running.unit, running.launch, running.cwd)
    else:
        names = sorted((f"{n}.service" for n in _KNOWN), key=lambda unit: not is_enabled(sysroot, unit))
    for unit in names:
        if (service := read_service(sysroot, unit)) and (launch := _launch(sysroot, unit, service)):
            return KubeletUnit(unit, launch, service.cwd)
    return None


def next_kubelet(sysroot: Sysroot, *, main_file: str | None = None, unit: str | None = None) -> Kubelet:
    """The kubelet that the next start would give, with its configuration as the files are now."""
    running = find_running(sysroot)
    name = unit or (running and running.unit) or None
    found = find_unit(sysroot, name)
    # Where a supervisor or a script makes up the arguments, the running process knows better than the unit.
    if running and not unit and (not found or running.launch.distribution in ("rke2", "k0s")):
        found = KubeletUnit(running.unit or "", running.launch, running.cwd)
    if not found:
        if not main_file:
            raise NoKubeletError(
                f"{unit or 'systemd'}: no unit that starts a kubelet was found. "
                "Name it with --unit, or give the kubelet's configuration with --kubelet-config."
            )
        return Kubelet(config=load_config(sysroot, [], main_file=main_file))
    return Kubelet(
        config=load_config(sysroot, found.launch.arguments, main_file=main_file, cwd=found.cwd),
        distribution=found.launch.distribution,
        unit=found.name or None,
        hosts_control_plane=found.launch.hosts_control_plane,
    )


def next_config(sysroot: Sysroot, kubelet: Kubelet, *, main_file: str | None) -> KubeletConfig:
    """What `kubelet` would be restarted with."""
    try:
        return next_kubelet(sysroot, main_file=main_file).config
    except NoKubeletError:  # it is down, and its unit is a script that we cannot see through
        return kubelet.config


def repair_drop_in(unit: str, command: Sequence[str], flags: Sequence[str] = ()) -> DropIn:
    """`command` is how to run hotplug, such as ["/usr/local/bin/hotplug"]."""
    words = (*command, "repair-state", f"--unit={unit}", f"--timeout={_REPAIR_SECONDS}s", *flags)
    return DropIn(
        repair_drop_in_path(unit),
        "# Written by `hotplug install`. Fits the CPU and memory managers' checkpoints to the machine.\n"
        '# With the leading "-" the kubelet starts whatever becomes of it.\n'
        f"[Service]\nExecStartPre=-{' '.join(map(quote, words))}\n",
    )


def repair_drop_in_path(unit: str) -> str:
    return f"/etc/systemd/system/{unit}.d/50-hotplug-repair.conf"


def repairs_at_start(sysroot: Sysroot, unit: str | None) -> bool:
    """Whether the unit runs `repair-state` before the kubelet, by our drop-in or by anyone's."""
    if not unit:
        return False
    service = read_service(sysroot, unit)
    if service is None:
        return sysroot.exists(repair_drop_in_path(unit))
    return any("repair-state" in line and "--dry-run" not in line for line in service.before)


def quote(word: str) -> str:
    """As one word of a command in a unit file."""
    word = word.replace("%", "%%").replace("$", "$$")
    if re.fullmatch(r"[\w/.=:@+%$-]+", word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _launch(sysroot: Sysroot, unit: str, service: Service) -> Launch | None:
    if unit.startswith(_MICROK8S):
        return identify(sysroot, name="kubelite", command=[], unit=unit)
    words = service.command
    try:
        if len(words) > 2 and os.path.basename(words[0]) in ("sh", "bash") and words[1] == "-c":
            words = expand(shlex.split(words[2]), service.environment)
        for index, word in enumerate(words):  # past any wrapper, such as env or nsenter
            program, command = os.path.basename(word), words[index:]
            if word.startswith("-") or (index and "=" in word):
                continue
            if program == "kubelet":
                return identify(sysroot, name=program, command=command, unit=unit)
            if program in ("k3s", "rke2") and command[1:2] in (("server",), ("agent",)):
                return rancher(sysroot, command, program, environment=service.environment)
            if program == "k0s":
                return _k0s(sysroot, command)
    except ValueError:
        raise InputError(f"{unit}: ExecStart: a quote is not closed. See `systemctl cat {unit}`.") from None
    return None


def _k0s(sysroot: Sysroot, command: Sequence[str]) -> Launch | None:
    flags = {name: values[-1] for name, values in parse_flags(command).items()}
    controller = "controller" in command[1:2]
    if controller and "true" not in (flags.get("enable-worker"), flags.get("single")):
        return None
    data = flags.get("data-dir", "/var/lib/k0s")
    config, older = "/run/k0s/kubelet/config.yaml", f"{data}/kubelet-config.yaml"
    socket = flags.get("cri-socket", "/run/k0s/containerd.sock").removeprefix("remote:")
    arguments = [
        f"--config={older if sysroot.exists(older) and not sysroot.exists(config) else config}",
        f"--kubeconfig={data}/kubelet.conf",
        f"--root-dir={flags.get('kubelet-root-dir', f'{data}/kubelet')}",
        f"--container-runtime-endpoint={socket}",
    ]
    # k0s keeps these in a map, so a repeated flag does not add up as it would for the kubelet.
    extra = parse_flags(shlex.split(flags.get("kubelet-extra-args", "")))
    return Launch("k0s", arguments + [f"--{name}={values[-1]}" for name, values in extra.items()], controller)
