"""The options that give a Proxmox VM room to grow.

Proxmox accepts any of them, and finds out only at the next start that they conflict. So each reason for
which qemu-server refuses to start a VM is checked here first.
"""

import re

from hotplug.model.guest_memory import most_that_boots
from hotplug.model.preparation import Headroom, Preparation, SettingChange
from hotplug.model.quantity import GIB, MIB
from hotplug.model.resize import RefusedError
from hotplug.model.text import human_bytes, some
from hotplug.model.vm import MachineRef
from hotplug.resize.drivers.proxmox_config import VHOST_CURE, VHOST_LIMIT, Config

_FEWEST_ADDRESSABLE = 128 * GIB
"""What Proxmox allows on a host with 39 address bits, as desktop CPUs have."""


def plan_room(
    machine: MachineRef,
    running: Config,
    next_start: Config,
    wanted: Headroom,
    *,
    host_threads: dict[str, int],
    host_memory: int,
) -> Preparation:
    if lock := running.options.get("lock"):
        raise RefusedError(f"{machine.name} is locked for {lock}. Try again when that has ended.")
    if next_start.size != running.size:
        raise RefusedError(
            f"{machine.name} is to get {next_start.size} at its next start. Revert that, or power-cycle it."
        )
    options: dict[str, object] = {}
    hotplug, notes = list(next_start.hotplug), []
    if wanted.max_cpus:
        options |= _cpu_options(machine, next_start, wanted.max_cpus, host_threads[machine.host])
        hotplug.append("cpu")
        most = Config(next_start.options | options).max_cpus
        if small := [host for host, threads in sorted(host_threads.items()) if threads < most]:
            notes.append(f"It could not start on {some(small)}, with fewer than {most} threads.")
    # Memory hot-plug may be pending already, and the power cycle that is advised here would turn it on.
    if wanted.max_memory_bytes or ("memory" in hotplug and "memory" not in running.hotplug):
        notes += _check_memory(machine, running, next_start, wanted, host_memory)
        options["numa"] = 1
        hotplug.append("memory")
    if set(hotplug) != set(next_start.hotplug):
        options["hotplug"] = ",".join(dict.fromkeys(hotplug))
    before = {name: str(value) for name, value in next_start.options.items()}
    changes = (SettingChange(name, before.get(name), str(value)) for name, value in options.items())
    makes_dimms = "memory" in hotplug and "memory" not in running.hotplug
    return Preparation(
        changes=tuple(each for each in changes if each.before != each.after),
        commands=(f"qm reboot {machine.id}",),
        notes=tuple(notes),
        boot_memory_bytes=next_start.fixed_memory if makes_dimms else None,
    )


def _cpu_options(machine: MachineRef, config: Config, count: int, threads: int) -> dict[str, object]:
    if count <= config.max_cpus:
        return {"vcpus": config.size.cpus}
    cores = -(-count // config.sockets)
    if cores * config.sockets > threads:
        raise RefusedError(
            f"{machine.name} would not start with room for {cores * config.sockets} CPUs, as its host "
            f"{machine.host} has {threads} threads. Give --max-cpus {threads - threads % config.sockets}."
        )
    return {"cores": cores, "vcpus": config.size.cpus}


def _check_memory(
    machine: MachineRef, running: Config, config: Config, wanted: Headroom, host_memory: int
) -> list[str]:
    """Returns what it cannot check."""
    allowed, present, most = (
        config.dimm_range(host_memory),
        config.size.memory_bytes,
        wanted.max_memory_bytes or 0,
    )
    if most > allowed.most:
        raise RefusedError(
            f"{machine.name} can have at most {human_bytes(allowed.most)}. {allowed.why_no_more}"
        )
    refusal = f"{machine.name} would not start with memory hot-plug"
    if conflicts := [name for name in config.options if re.fullmatch(r"(numa|virtiofs)\d+", name)]:
        raise RefusedError(f"{refusal}, beside {some(conflicts)}. Remove that, or leave out --max-memory.")
    fixed = config.fixed_memory
    bootable, why_no_more = most_that_boots(fixed)
    if (aligned := allowed.round_up(max(present, fixed))) != present:
        raise RefusedError(
            f"{refusal}, as {present // MIB} MiB is not a whole number of DIMMs. "
            f"Run `qm set {machine.id} --memory {aligned // MIB}`, and power-cycle it first."
        )
    if fixed // MIB % config.sockets:
        raise RefusedError(
            f"{refusal}, as {config.sockets} sockets cannot share its first 1 GiB. Give it 1, 2 or 4."
        )
    if "memory" not in running.hotplug:
        if config.has_virtio_nic and present > VHOST_LIMIT:
            raise RefusedError(
                f"{refusal}, unless its host is set up for that, which the API does not tell. "
                f"{VHOST_CURE} Once it has, set the hotplug option by hand."
            )
        if present > _FEWEST_ADDRESSABLE and host_memory <= 2 * _FEWEST_ADDRESSABLE:
            raise RefusedError(
                f"{refusal} if its host has under 40 address bits, which the API does not tell. "
                "Check `lscpu` there, and set the hotplug option by hand."
            )
        if wanted.guest_doubt:
            raise RefusedError(
                f"with memory hot-plug, {machine.name} would start with only {human_bytes(fixed)}, unless "
                f"the guest brings the rest online. {wanted.guest_doubt}"
            )
        if wanted.guest_onlines_late and present > bootable:
            raise RefusedError(
                f"{machine.name} is too large for memory hot-plug, with over {human_bytes(bootable)}. "
                f"{why_no_more}"
            )
    notes = []
    if wanted.guest_onlines_late and most > bootable:
        notes.append(f"It will grow only to {human_bytes(bootable)}. {why_no_more}")
    if config.has_virtio_nic and most > VHOST_LIMIT:
        notes.append(f"{VHOST_CURE} The API does not tell whether it has.")
    if most > _FEWEST_ADDRESSABLE:
        notes.append("The API does not tell the host's address bits. With 39, memory stops at 128 GiB.")
    return notes
