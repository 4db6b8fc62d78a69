"""`hotplug install`: work out the files, write those that differ, and bring the daemons up to date."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hotplug.host import daemons
from hotplug.host.sysroot import HostError, Sysroot
from hotplug.kubelet.unit import KubeletUnit, find_unit, next_kubelet, repair_drop_in
from hotplug.model.errors import HotplugError, InputError
from hotplug.model.settings import Settings
from hotplug.ops.install import files
from hotplug.ops.install.files import COMPLETIONS, File
from hotplug.ops.install.units import DAEMON, DEVICES, FILE_FLAGS, FOLDER, Choices, unit_text

Tell = Callable[[str], None]
WITHOUT_PLUGIN = "Pods that ask for the plugin's devices or slots keep running, but cannot start again here."


@dataclass(frozen=True, kw_only=True, slots=True)
class Installation:
    files: tuple[File, ...]
    obsolete: tuple[str, ...]
    inputs: Mapping[str, tuple[str, ...]]
    """For each unit to run, the files that it reads only as it starts."""
    notes: tuple[str, ...]


def plan_installation(
    sysroot: Sysroot,
    settings: Settings,
    choices: Choices,
    *,
    command: tuple[str, ...],
    completions: Mapping[str, str],
    rules_file: str,
) -> Installation:
    inputs: dict[str, tuple[str, ...]] = {DAEMON: (choices.settings_file(),)}
    if choices.devices:
        inputs[DEVICES] = (choices.settings_file(), rules_file)
    kubelet, wanted = find_unit(sysroot), []
    for unit in inputs:
        text = unit_text(unit, command, choices, kubelet=kubelet.name if kubelet else None)
        wanted += [File(f"{FOLDER}/{unit}", text), files.enabling_link(unit)]
    hooks, notes = _repair_hook(sysroot, kubelet, settings, choices, command)
    wanted += hooks or []
    if not sysroot.is_read_only("/usr/local"):  # as it is on Flatcar
        wanted += [File(COMPLETIONS[shell], text) for shell, text in completions.items()]
    # With no configuration to go by, a hook from before is the safer guess.
    kept = {file.path for file in wanted} | set(files.repair_hooks(sysroot) if hooks is None else ())
    obsolete = tuple(path for path in files.installed(sysroot) if path not in kept)
    return Installation(files=tuple(wanted), obsolete=obsolete, inputs=inputs, notes=notes)


def _repair_hook(
    sysroot: Sysroot, unit: KubeletUnit | None, settings: Settings, choices: Choices, command: tuple[str, ...]
) -> tuple[list[File] | None, tuple[str, ...]]:
    if choices.repair_hook is False:
        return [], ()
    if unit is None and choices.repair_hook:
        raise InputError("--repair-hook: no unit that starts a kubelet was found. Install the kubelet first.")
    if unit is None:
        return None, ()
    if not choices.repair_hook:
        try:
            config = next_kubelet(sysroot, main_file=settings.kubelet_config).config
        except HotplugError:
            return None, (
                "The kubelet's configuration cannot be read yet. If it will have a static CPU or memory "
                "manager, add --repair-hook, or run `hotplug install` again after the node has joined.",
            )
        if not (config.static_cpus or config.static_memory):
            return [], ()
    drop_in = repair_drop_in(unit.name, command, choices.words(("config", "kubelet_config")))
    return [File(drop_in.path, drop_in.text)], ()


def require_reachable(
    sysroot: Sysroot, settings: Settings, choices: Choices, command: tuple[str, ...]
) -> None:
    """Refuse what would give a daemon that cannot start, before anything is written."""
    if sysroot.resolve(f"{FOLDER}/{DAEMON}") == os.devnull:
        raise HotplugError(f"{DAEMON} is masked. Run `systemctl unmask {DAEMON}` first.")
    if sysroot.root:
        return
    if not (os.path.isfile(command[0]) and os.access(command[0], os.X_OK)):
        raise InputError(f"--executable: {command[0]} is not a program. Give the whole path of hotplug.")
    named = [choices.flags.get("config"), *(getattr(settings, name, None) for name in FILE_FLAGS)]
    for path in filter(None, (command[0], *named)):
        if os.path.realpath(path).startswith(("/tmp/", "/var/tmp/")):
            raise InputError(f"{path}: the daemon has a /tmp of its own. Move this under /opt or /etc.")


def install(sysroot: Sysroot, plan: Installation, *, did: Tell, note: Tell) -> None:
    live = daemons.systemd_runs(sysroot)
    if live and f"{FOLDER}/{DEVICES}" in plan.obsolete:
        daemons.stop(sysroot, DEVICES)
        did(f"stopped {DEVICES}")
        note(WITHOUT_PLUGIN)
    for path in plan.obsolete:
        files.remove(sysroot, path)
        did(f"removed {path}")
    written = [file for file in plan.files if files.differs(sysroot, file)]
    for file in written:
        try:
            files.write(sysroot, file)
            did(f"{'linked' if file.link else 'wrote'} {file.path}")
        except HostError as error:
            if file.path not in COMPLETIONS.values():  # nothing depends on those
                raise
            note(f"No shell completion: {error}")
    if not live:
        note("systemd is not running here, so nothing was started. The units start at the next boot.")
        return
    changed = {*plan.obsolete, *(file.path for file in written)} - {*COMPLETIONS.values()}
    due = {}
    for unit, inputs in plan.inputs.items():
        state, paths = daemons.unit_state(sysroot, unit), (f"{FOLDER}/{unit}", *inputs)
        if not state.running:
            due[unit] = "started"
        elif paths[0] in changed or files.last_change(sysroot, paths) > daemons.started_at(sysroot, state):
            due[unit] = "restarted"
    if changed or due:
        daemons.reload(sysroot)
    for unit, verb in due.items():
        daemons.restart(sysroot, unit)
        did(f"{verb} {unit}")
