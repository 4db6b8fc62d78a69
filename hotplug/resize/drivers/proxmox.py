"""Proxmox VE, through its HTTP API and a token."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from proxmoxer import ProxmoxAPI
from proxmoxer.core import ResourceException

from hotplug.model.quantity import GIB, MIB
from hotplug.model.text import printable
from hotplug.model.vm import (
    HypervisorError,
    NodeIdentity,
    Range,
    UnfinishedError,
    VirtualMachine,
    VmChange,
    VmDimm,
    VmSize,
)
from hotplug.resize.config import ProxmoxEntry
from hotplug.resize.drivers import innermost_cause

_CALL_TIMEOUT = 20
_POLL = 0.2
_DIMMS_OF_A_SIZE, _DIMM_SIZES = 32, 8
_Config = dict[str, Any]


class ProxmoxDriver:
    def __init__(self, entry: ProxmoxEntry) -> None:
        self._entry, self._secret = entry, entry.secret()
        self._api = ProxmoxAPI(
            entry.host,
            port=entry.port,
            user=entry.user,
            token_name=entry.token_name,
            token_value=self._secret,
            verify_ssl=entry.ca_file or entry.verify_tls,
            timeout=_CALL_TIMEOUT,
        )

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        named = node.provider_id.rpartition("/")[2] if node.provider_id.startswith("proxmox://") else ""
        uuids = {node.system_uuid.lower(), "" if named.isdecimal() else named.lower()} - {""}
        with self._errors():
            running = self._running()
            # Each Proxmox cluster numbers its own machines, so a VMID only narrows the search.
            found, unread = [], ""
            for each in (vm for vm in running if not named.isdecimal() or int(named) == int(vm["vmid"])):
                try:
                    uuid = _property(self._config(each), "smbios1", "uuid").lower()
                except ResourceException as error:  # its host may have just gone down
                    unread = f"VM {each['vmid']} on {each['node']} cannot be read: {self._shown(error)}."
                    continue
                if uuid in uuids:
                    found.append(self._describe(each, running))
            if unread and not found:
                raise HypervisorError(unread)
            return found

    def read(self, vm: VirtualMachine) -> VirtualMachine:
        with self._errors():
            running = self._running()
            return self._describe(_listed(vm, running), running)

    def resize(self, vm: VirtualMachine, change: VmChange, *, timeout: float) -> None:
        values = {"vcpus": change.size.cpus} if change.size.cpus != vm.size.cpus else {}
        if change.size.memory_bytes != vm.size.memory_bytes:
            values["memory"] = change.size.memory_bytes // MIB
        if values:
            self._update(vm, values, timeout)

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        """Proxmox saves each part as it moves, but a target that it has missed stays pending."""
        stale = {
            "vcpus": size.cpus != vm.next_start.cpus,
            "memory": size.memory_bytes != vm.next_start.memory_bytes,
        }
        if names := ",".join(name for name in stale if stale[name]):
            self._update(vm, {"revert": names}, _CALL_TIMEOUT)

    def close(self) -> None:
        self._api._store["session"].close()

    def _update(self, vm: VirtualMachine, values: _Config, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with self._errors():
            listed = _listed(vm, self._running())
            config, host = self._config(listed), self._api.nodes(listed["node"])
            if _size(config) != vm.size:
                raise HypervisorError(f"something else has resized {vm.name} meanwhile. Try again.")
            task = host.qemu(vm.id).config.post(digest=config["digest"], **values)
        cause = "it is still running."
        while task:
            try:
                with self._errors():
                    status = host.tasks(task).status.get()
            except HypervisorError as error:  # the task goes on without us
                status, cause = {}, str(error)
            if status.get("status") == "stopped":
                if not re.match("OK|WARNINGS", ending := str(status.get("exitstatus"))):
                    raise HypervisorError(f"Proxmox: {self._shown(ending)}.")
                return
            if time.monotonic() > deadline:
                raise UnfinishedError(f"Proxmox's task has not been seen to end in {timeout:g} s: {cause}")
            time.sleep(_POLL)

    def _running(self) -> list[_Config]:
        listed = self._api.cluster.resources.get(type="vm")
        return [each for each in listed if each["status"] == "running"]

    def _config(self, listed: _Config) -> _Config:
        """Without `current`, pending values would look applied."""
        if listed["type"] != "qemu":
            return {}
        return dict(self._api.nodes(listed["node"]).qemu(listed["vmid"]).config.get(current=1))

    def _describe(self, listed: _Config, running: list[_Config]) -> VirtualMachine:
        config = self._config(listed)
        entries = self._api.nodes(listed["node"]).qemu(listed["vmid"]).pending.get()
        coming = {e["key"]: e.get("pending", e.get("value")) for e in entries if not e.get("delete")}
        size, (fixed, dimms) = _size(config), _dimm_sizes(config)
        plugged = []
        for slot, dimm in enumerate(dimms):
            if (fixed := fixed + dimm) <= size.memory_bytes:
                plugged.append(VmDimm(slot=slot, size_bytes=dimm))
        return VirtualMachine(
            id=str(listed["vmid"]),
            name=config.get("name") or str(listed["vmid"]),
            size=size,
            next_start=_size(coming),
            cpus=_cpu_range(config),
            memory=_memory_range(config),
            removal="last first",
            dimms=tuple(plugged),
            host=listed["node"],
            host_free_memory=self._free_memory(listed["node"], running),
        )

    def _free_memory(self, host: str, running: list[_Config]) -> int:
        memory = self._api.nodes(host).status.get()["memory"]
        free = int(memory.get("available", memory["free"]))
        promised = sum(int(each["maxmem"]) for each in running if each["node"] == host)
        return free if self._entry.overcommit else min(free, int(memory["total"]) - promised)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ResourceException as error:
            cure = " Check the token, its privileges and its user's." * (error.status_code in (401, 403))
            # From 501 on, a proxy speaks, and the host behind it may have begun.
            kind = UnfinishedError if error.status_code > 500 else HypervisorError
            raise kind(f"Proxmox answered {self._shown(error)}.{cure}") from None
        except OSError as error:  # those of requests are among them
            cure = " Name its CA with ca_file." * isinstance(error, requests.exceptions.SSLError)
            cause = self._shown(innermost_cause(error))
            raise UnfinishedError(f"cannot reach {self._entry.host}: {cause}.{cure}") from None
        except (KeyError, TypeError, ValueError):
            raise HypervisorError(f"{self._entry.host} does not answer as Proxmox does. Check it.") from None

    def _shown(self, text: object) -> str:
        return printable(" ".join(str(text).replace(self._secret, "***").split()), 300).rstrip(".")


def _listed(vm: VirtualMachine, running: list[_Config]) -> _Config:
    """Each time anew, as it may have migrated."""
    for each in running:
        if str(each["vmid"]) == vm.id:
            return each
    raise HypervisorError(f"{vm.name} no longer runs.")


def _property(config: _Config, option: str, name: str, *, default_key: bool = False) -> str:
    pairs = (each.rpartition("=") for each in str(config.get(option, "")).split(","))
    return next((value for key, _, value in pairs if key == name or (default_key and not key)), "")


def _all_cpus(config: _Config) -> int:
    return int(config.get("sockets", 1)) * int(config.get("cores", 1))


def _size(config: _Config) -> VmSize:
    memory = int(_property(config, "memory", "current", default_key=True) or 512)
    return VmSize(cpus=int(config.get("vcpus") or _all_cpus(config)), memory_bytes=memory * MIB)


def _obstacle(config: _Config, kind: str) -> str:
    """Without the hotplug option, a change would succeed and merely stay pending."""
    if lock := config.get("lock"):
        return f"It is locked for {lock}. Try again when that has ended."
    if kind not in str(config.get("hotplug", "")).split(","):
        return f"Add `{kind}` to its hotplug option{', set numa=1' * (kind == 'memory')}, and power-cycle it."
    return ""


def _cpu_range(config: _Config) -> Range:
    if why := _obstacle(config, "cpu"):
        return Range.fixed(_size(config).cpus, why)
    return Range(
        least=1, most=_all_cpus(config), why_no_more="Raise its cores or sockets, and power-cycle it."
    )


def _dimm_sizes(config: _Config) -> tuple[int, list[int]]:
    """The fixed memory, and the size of each DIMM that can follow it."""
    gigantic = str(config.get("hugepages")) == "1024"
    first, fixed = (GIB, GIB * int(config.get("sockets", 1))) if gigantic else (512 * MIB, GIB)
    return fixed, [first << (slot // _DIMMS_OF_A_SIZE) for slot in range(_DIMMS_OF_A_SIZE * _DIMM_SIZES)]


def _memory_range(config: _Config) -> Range:
    if why := _obstacle(config, "memory"):
        return Range.fixed(_size(config).memory_bytes, why)
    fixed, dimms = _dimm_sizes(config)
    bits = _property(config, "cpu", "phys-bits")
    as_host = bits == "host" or _property(config, "cpu", "cputype", default_key=True) in ("host", "max")
    most = 1 << min((int(bits) if bits.isdecimal() else 44 if as_host else 40) // 2 * 2 - 1, 42)
    balloon = int(config.get("balloon", 0)) * MIB
    return Range(
        least=max(fixed, balloon),
        most=most,
        steps=tuple((fixed + sum(dimms[:n]), dimms[n]) for n in range(0, len(dimms), _DIMMS_OF_A_SIZE)),
        why_no_less="Lower its balloon option first." if balloon > fixed else "That much is fixed.",
        why_no_more="Raise phys-bits in its cpu option, and power-cycle it.",
    )


connect = ProxmoxDriver
