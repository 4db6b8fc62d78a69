"""hotplug's units: their text for a given set of choices, and those choices read back."""

import os
import re
import sys
from collections.abc import Mapping

import msgspec

from hotplug import __version__
from hotplug.host.files import SETTINGS_FILE, load_settings
from hotplug.host.manifests import manifest
from hotplug.host.sysroot import Sysroot
from hotplug.host.unitfiles import read_service
from hotplug.kubelet.flags import parse_flags
from hotplug.kubelet.unit import quote
from hotplug.model.settings import Settings
from hotplug.model.stored import Stored, decode, encode

FOLDER = "/etc/systemd/system"
DAEMON, DEVICES = "hotplug.service", "hotplug-devices.service"
FILE_FLAGS = ("config", "kubelet_config", "kubeconfig")
FLAGS = (*FILE_FLAGS, "context", "node_name", "cri_endpoint")
_CHOICES = "# choices: "
_SHIPPED = re.compile(r"^ExecStart=/usr/local/bin/hotplug (.*)$", re.M)


class Choices(Stored, frozen=True, kw_only=True):
    """What `install` was told. They are kept in the unit, so that an upgrade need not repeat them."""

    flags: dict[str, str] = msgspec.field(default_factory=dict)
    environment: dict[str, str] = msgspec.field(default_factory=dict)
    devices: bool = False
    repair_hook: bool | None = None
    """None adds it under a static manager."""

    def settings_file(self) -> str:
        return self.flags.get("config", SETTINGS_FILE)

    def words(self, names: tuple[str, ...] = FLAGS) -> list[str]:
        return [f"--{name.replace('_', '-')}={self.flags[name]}" for name in names if name in self.flags]


def own_command() -> tuple[str, ...]:
    """How to run this very hotplug, with no help from PATH or the working directory."""
    for path in (sys.argv[0], os.path.join(os.path.dirname(sys.executable), "hotplug")):
        if os.path.basename(path) == "hotplug" and os.path.isfile(path) and os.access(path, os.X_OK):
            return (os.path.realpath(path),)
    return sys.executable, "-P", "-m", "hotplug"


def unit_text(unit: str, command: tuple[str, ...], choices: Choices, *, kubelet: str | None) -> str:
    def start(shipped: re.Match[str]) -> str:
        words = (*command, *shipped[1].split(), *choices.words())
        # In Environment=, a $ is only a $.
        pairs = (quote(f"{k}={v}").replace("$$", "$") for k, v in sorted(choices.environment.items()))
        return "".join(f"Environment={pair}\n" for pair in pairs) + f"ExecStart={' '.join(map(quote, words))}"

    header = (
        f"# Written by `hotplug install`, version {__version__}, which will write it again.\n"
        f"# Put changes of your own in a drop-in: systemctl edit {unit}\n"
    )
    kept = f"{_CHOICES}{encode(choices)}\n" if unit == DAEMON else ""
    # Not After= too: k3s and RKE2 stay activating until they have joined, and would hold the daemon back.
    text = manifest(unit).replace("\nBefore=kubelet.service\n", f"\nBefore={kubelet or 'kubelet.service'}\n")
    return header + kept + _SHIPPED.sub(start, text)


def earlier_choices(sysroot: Sysroot) -> Choices:
    lines = (sysroot.read_optional(f"{FOLDER}/{DAEMON}") or "").split("\n")
    kept = (decode(line.removeprefix(_CHOICES), Choices) for line in lines if line.startswith(_CHOICES))
    return next(kept, None) or Choices(devices=sysroot.exists(f"{FOLDER}/{DEVICES}"))


def given_choices(
    sysroot: Sysroot, flags: Mapping[str, str | None], environment: Mapping[str, str]
) -> Choices:
    """With each file as the node will know it, whatever this command's directory and sysroot."""

    def absolute(name: str, value: str) -> str:
        if name not in FILE_FLAGS:
            return value
        path = os.path.abspath(value)
        return path.removeprefix(sysroot.root) if path.startswith(f"{sysroot.root}/") else path

    names = {f"HOTPLUG_{name.upper()}": name for name in Settings.__struct_fields__}
    return Choices(
        flags={name: absolute(name, value) for name in FLAGS if (value := flags.get(name))},
        environment={k: absolute(names[k], v) for k, v in environment.items() if k in names},
    )


def running_choices(sysroot: Sysroot) -> Choices:
    """The flags and variables that systemd gives the daemon, an operator's drop-ins included."""
    service = read_service(sysroot, DAEMON)
    if service is None:
        return Choices()
    flags = {name.replace("-", "_"): values[-1] for name, values in parse_flags(service.command).items()}
    environment = {k: v for k, v in service.environment.items() if k.startswith("HOTPLUG_")}
    if config := environment.pop("HOTPLUG_CONFIG", None):
        flags.setdefault("config", config)
    return Choices(flags={name: flags[name] for name in FLAGS if name in flags}, environment=environment)


def overlaid(base: Choices, top: Choices) -> Choices:
    # A variable given now outranks a flag that was given before.
    flags = {k: v for k, v in base.flags.items() if f"HOTPLUG_{k.upper()}" not in top.environment}
    return msgspec.structs.replace(
        base, flags=flags | top.flags, environment=base.environment | top.environment
    )


def settings_for(sysroot: Sysroot, choices: Choices) -> Settings:
    """What a daemon started with these choices would have."""

    def located(name: str, value: str) -> str:
        inside = name.removeprefix("HOTPLUG_").lower() in FILE_FLAGS and sysroot.exists(value)
        return sysroot.path(value) if inside else value

    flags = {name: located(name, value) for name, value in choices.flags.items()}
    environment = {name: located(name, value) for name, value in choices.environment.items()}
    return load_settings(sysroot, path=flags.pop("config", None), environment=environment, flags=flags)
