"""Proxmox VE, through its HTTP API and a token.

A change is a task on the VM's host. It outlives the client that began it, holds the lock of the VM's
configuration, and takes 3 s for each DIMM that leaves. So a machine is `pending` while any such task
runs, and a change first waits for it. The cluster's own list of VMs is up to 10 s old, and lists a dead
host's VMs as running for minutes, so it serves only to tell where a VM is.
"""

import re
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from proxmoxer import ProxmoxAPI
from proxmoxer.core import ResourceException
from requests.adapters import HTTPAdapter

from hotplug.model.preparation import Headroom, Preparation
from hotplug.model.quantity import MIB
from hotplug.model.vm import (
    Guard,
    HypervisorError,
    Listing,
    LoginRefusedError,
    MachineError,
    MachineGoneError,
    MachineRef,
    NodeIdentity,
    SizeChangedError,
    UnfinishedError,
    VirtualMachine,
    VmChange,
    VmSize,
    unguarded,
)
from hotplug.resize.config import ProxmoxEntry
from hotplug.resize.drivers import https, read_matching
from hotplug.resize.drivers.host_memory import Spare, spare_memory
from hotplug.resize.drivers.proxmox_config import VHOST_CURE, VHOST_LIMIT, Config
from hotplug.resize.drivers.proxmox_room import plan_room

_CALL_TIMEOUT = 10
_SAVE_TIMEOUT = 20
_POLL = 0.2
_HOSTS_AT_ONCE = 8
_UPTIME_SLACK = 60
_Row = dict[str, Any]


class _HostSilentError(MachineError):
    """Its other VMs need not be tried."""


@dataclass(frozen=True, slots=True)
class _Remembered:
    """Only a VM's own configuration has its UUID, which stays for as long as the VM runs."""

    uuid: str
    started: float


class _TlsAdapter(HTTPAdapter):  # type: ignore[misc]
    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **more: Any) -> None:
        super().init_poolmanager(*arguments, ssl_context=self._context, **more)

    def proxy_manager_for(self, proxy: str, **more: Any) -> Any:
        return super().proxy_manager_for(proxy, ssl_context=self._context, **more)


class ProxmoxDriver:
    def __init__(self, entry: ProxmoxEntry, *, call_timeout: float = _CALL_TIMEOUT) -> None:
        self._entry, self._secret = entry, entry.secret()
        self._api = ProxmoxAPI(
            entry.host,
            port=entry.port,
            user=entry.user,
            token_name=entry.token_name,
            token_value=self._secret,
            verify_ssl=entry.ca_file or entry.verify_tls,
            timeout=call_timeout,
        )
        self._session = self._api._store["session"]
        self._session.mount("https://", _TlsAdapter(https.tls_context(entry)))
        self._remembered: dict[str, _Remembered] = {}

    def list_machines(self) -> Listing:
        return self._list(only_vmid="")

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        named = node.provider_id.rpartition("/")[2] if node.provider_id.startswith("proxmox://") else ""
        return read_matching(self, self._list(only_vmid=named if named.isdecimal() else ""), node)

    def read(self, machine: MachineRef) -> VirtualMachine:
        resources = self._resources()
        machine = _located(machine, resources)
        with self._errors(machine.host):
            host = self._api.nodes(machine.host)
            guests = [each for each in host.qemu.get() if each["status"] != "stopped"]
            if not any(str(each["vmid"]) == machine.id for each in guests):
                raise MachineGoneError(f"{machine.name} no longer runs.")
            busy = self._is_busy(machine)  # first, or a task could end after its half-way size was read
            config, next_start = self._own_config(machine), self._next_start(machine)
            memory, name = host.status.get()["memory"], config.options.get("name") or machine.id
            containers = [e for e in resources if e["type"] == "lxc" and e["node"] == machine.host]
            spare = self._spare(config, memory, guests, containers)
            gained = {"cpu", "memory"} & set(next_start.hotplug) - set(config.hotplug)
            return VirtualMachine(
                id=machine.id,
                name=name,
                uuid=config.uuid,
                size=config.size,
                next_start=next_start.size,
                cpus=config.cpu_range(next_start),
                memory=config.memory_range(next_start, int(memory["total"])),
                removal="last first",
                dimms=config.dimms(),
                pending=busy,
                host=machine.host,
                host_free_memory=spare.amount,
                host_memory_advice=spare.advice,
                huge_pages=config.huge_pages,
                awaits_power_cycle=next_start.max_cpus > config.max_cpus or bool(gained),
                next_fixed_memory=next_start.fixed_memory if "memory" in gained else None,
                starts_ballooned=0 < next_start.balloon < next_start.size.memory_bytes,
                warnings=config.warnings(name),
            )

    def resize(
        self, vm: VirtualMachine, change: VmChange, *, timeout: float, guard: Guard = unguarded
    ) -> None:
        deadline, present, wanted = time.monotonic() + timeout, change.expected, change.size
        machine, config = self._when_idle(vm, deadline)
        if not change.is_due(vm.name, config.size):
            return
        values: _Row = {"vcpus": wanted.cpus} if wanted.cpus != present.cpus else {}
        if wanted.memory_bytes != present.memory_bytes:
            values["memory"] = wanted.memory_bytes // MIB
            # Left behind, it would be a floor to balloon down to. Proxmox's own UI drops it too.
            if config.balloon == present.memory_bytes:
                self._update(machine, config, {"delete": "balloon"}, deadline)
                machine, config = self._when_idle(vm, deadline)
                if not change.is_due(vm.name, config.size):
                    return
        past_vhost = config.has_virtio_nic and wanted.memory_bytes > max(present.memory_bytes, VHOST_LIMIT)
        guard()
        self._update(machine, config, values, deadline, cure=VHOST_CURE if past_vhost else "")

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        """Proxmox saves each part as it moves, but a target that it has missed stays pending."""
        deadline = time.monotonic() + _SAVE_TIMEOUT
        machine, config = self._when_idle(vm, deadline)
        with self._errors(machine.host):
            next_start = self._next_start(machine).size
        stale = []
        if next_start.cpus not in (size.cpus, config.size.cpus):
            stale.append("vcpus")
        if next_start.memory_bytes not in (size.memory_bytes, config.size.memory_bytes):
            stale.append("memory")
        if stale:
            self._update(machine, config, {"revert": ",".join(stale)}, deadline)

    def prepare(self, vm: VirtualMachine, wanted: Headroom, *, dry_run: bool) -> Preparation:
        deadline = time.monotonic() + _SAVE_TIMEOUT
        machine, config = self._when_idle(vm, deadline)
        with self._errors(machine.host):
            next_start, status = self._next_start(machine), self._api.nodes(machine.host).status.get()
            threads = {
                each["node"]: int(each["maxcpu"]) for each in self._api.nodes.get() if "maxcpu" in each
            }
            threads[machine.host] = int(status["cpuinfo"]["cpus"])
            memory = int(status["memory"]["total"])
            preparation = plan_room(
                machine, config, next_start, wanted, host_threads=threads, host_memory=memory
            )
        values = {each.setting: each.after for each in preparation.changes}
        if "hotplug" in values:
            note = "To set the hotplug option, the token and its user also need VM.Config.HWType."
            preparation = replace(preparation, notes=(*preparation.notes, note))
        if values and not dry_run:
            self._update(machine, config, values, deadline)
        return preparation

    def close(self) -> None:
        self._session.close()

    def _resources(self) -> list[_Row]:
        with self._errors():
            rows = self._api.cluster.resources.get()
            offline = {e["node"] for e in rows if e["type"] == "node" and e.get("status") == "offline"}
            guests = [
                each | {"vmid": str(each["vmid"]), "offline": each["node"] in offline}
                for each in rows
                if each["type"] in ("qemu", "lxc")
            ]
        if not guests:  # Proxmox leaves out what a token may not see, and does not refuse
            raise HypervisorError(
                "the token sees no VM. Give VM.Audit to the token itself, as well as to its user."
            )
        return guests

    def _list(self, *, only_vmid: str) -> Listing:
        by_host: dict[str, list[_Row]] = {}
        for each in self._resources():
            may_run = each["type"] == "qemu" and each.get("status") != "stopped" and not each.get("template")
            if may_run and only_vmid in ("", each["vmid"]):
                by_host.setdefault(each["node"], []).append(each)
        with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:  # so that dead hosts cost one timeout in all
            listings = list(pool.map(self._list_host, by_host, by_host.values()))
        return Listing(
            machines=tuple(machine for each in listings for machine in each.machines),
            provider="proxmox",
            gaps=tuple(gap for each in listings for gap in each.gaps),
        )

    def _list_host(self, host: str, rows: list[_Row]) -> Listing:
        if rows[0]["offline"]:
            return Listing(machines=(), gaps=(f"The host {host} is offline.",))
        machines, gaps = [], []
        try:
            if any(each.get("status") == "unknown" for each in rows):  # the host's pvestatd has stalled
                with self._errors(host):
                    live = {str(each["vmid"]): each for each in self._api.nodes(host).qemu.get()}
                rows = [live.get(each["vmid"], {"status": "stopped"}) for each in rows]
            for each in (row for row in rows if row.get("status") != "stopped"):
                machine = MachineRef(id=str(each["vmid"]), name=each.get("name", ""), host=host)
                try:
                    machines.append(replace(machine, uuid=self._uuid(machine, each.get("uptime", 0))))
                except _HostSilentError:
                    raise
                except MachineError as error:
                    gaps.append(f"VM {machine.id} on {host} cannot be read: {error}")
        except MachineError as error:
            gaps.append(f"The VMs on {host} cannot be read: {error}")
        return Listing(machines=tuple(machines), gaps=tuple(gaps))

    def _uuid(self, machine: MachineRef, uptime: int) -> str:
        known, started = self._remembered.get(machine.id), time.monotonic() - uptime
        if not known or abs(started - known.started) > _UPTIME_SLACK:
            with self._errors(machine.host):
                known = self._remembered[machine.id] = _Remembered(self._config(machine).uuid, started)
        return known.uuid

    def _config(self, machine: MachineRef) -> Config:
        """Without `current`, pending values would look applied."""
        return Config(dict(self._api.nodes(machine.host).qemu(machine.id).config.get(current=1)))

    def _own_config(self, machine: MachineRef) -> Config:
        config = self._config(machine)
        if config.uuid != machine.uuid:
            self._remembered.pop(machine.id, None)
            raise MachineGoneError(f"VM {machine.id} is no longer {machine.name}: it has another UUID.")
        return config

    def _next_start(self, machine: MachineRef) -> Config:
        return Config.at_next_start(self._api.nodes(machine.host).qemu(machine.id).pending.get())

    def _is_busy(self, machine: MachineRef) -> bool:
        tasks = self._api.nodes(machine.host).tasks.get(
            source="active", vmid=machine.id, typefilter="qmconfig"
        )
        return any(not each.get("endtime") for each in tasks)

    def _when_idle(self, machine: MachineRef, deadline: float) -> tuple[MachineRef, Config]:
        """Where the machine is, and its configuration, once no task is changing it."""
        machine = _located(machine, self._resources())
        with self._errors(machine.host, changing=True):
            while self._is_busy(machine):
                if time.monotonic() > deadline:
                    raise UnfinishedError(f"an earlier task of Proxmox's is still changing {machine.name}.")
                time.sleep(_POLL)
            return machine, self._own_config(machine)

    def _update(
        self, machine: MachineRef, config: Config, values: _Row, deadline: float, *, cure: str = ""
    ) -> None:
        """With the digest, Proxmox refuses the change if anything has been edited since `config`."""
        with self._errors(machine.host, changing=True):
            vm = self._api.nodes(machine.host).qemu(machine.id)
            try:
                task = vm.config.post(digest=config.options["digest"], **values)
                ending = self._await(machine.host, task, deadline) if task else "OK"
            except ResourceException as error:
                if error.status_code != 500:
                    raise
                ending = str(error.content)  # it checks once before it starts a task
            if re.match("OK|WARNINGS", ending):
                return
            message = f"Proxmox: {https.shown(ending, self._secret)}."
            if self._is_busy(machine):
                raise UnfinishedError(f"{message} Another task is still changing {machine.name}.")
        if "checksum mismatch" in ending or "can't lock file" in ending:
            raise SizeChangedError(f"{message} Something else has changed {machine.name}. Try again.")
        if "more memory than max mem" in ending:
            cure = "The address bits of its host's CPU allow no more."
        raise MachineError(f"{message} {cure}".rstrip())

    def _await(self, host: str, task: str, deadline: float) -> str:
        while True:
            try:
                with self._errors(host):
                    status = self._api.nodes(host).tasks(task).status.get()
                    if status["status"] == "stopped":
                        return str(status.get("exitstatus"))
                cause = "it is still running."
            except HypervisorError as error:  # the task goes on without us
                cause = str(error)
            if time.monotonic() > deadline:
                raise UnfinishedError(f"Proxmox's task has not been seen to end in time: {cause}")
            time.sleep(_POLL)

    def _spare(self, config: Config, memory: _Row, guests: list[_Row], containers: list[_Row]) -> Spare:
        total = int(memory["total"])
        # Before Proxmox 9 there is no `available`, and `free` takes the page cache for used.
        unused = int(memory.get("available", total - int(memory["used"])))
        # A container's limit is no promise, and is often far above its use.
        promised = sum(int(e["maxmem"]) for e in guests) + sum(int(e.get("mem", 0)) for e in containers)
        # A pool of huge pages counts as used, and the API does not tell how much of it is free.
        measured = None if config.huge_pages else unused
        return spare_memory(self._entry, total=total, promised=promised, unused=measured)

    @contextmanager
    def _errors(self, host: str = "", *, changing: bool = False) -> Iterator[None]:
        """A call that goes on to a `host` can fail for that one alone."""
        refused = MachineError if host else HypervisorError
        silent = UnfinishedError if changing else _HostSilentError if host else HypervisorError
        try:
            yield
        except ResourceException as error:
            message = f"Proxmox answered {https.shown(error, self._secret)}."
            if error.status_code in (401, 403):
                message += " Check the token, its privileges and its user's."
            if error.status_code == 401:
                raise LoginRefusedError(message) from None
            # From 501 on, a proxy speaks, and the host behind it may have begun.
            raise (silent if error.status_code > 500 else refused)(message) from None
        except OSError as error:  # those of requests are among them
            raise silent(https.unreachable(self._entry, error, self._secret)) from None
        except (AttributeError, KeyError, TypeError, ValueError):
            kind = UnfinishedError if changing else refused
            raise kind(f"{self._entry.host} does not answer as Proxmox does. Check it.") from None


def _located(machine: MachineRef, resources: list[_Row]) -> MachineRef:
    """Each time anew, as it may have migrated."""
    for each in resources:
        if each["vmid"] == machine.id and each["type"] == "qemu":
            if each["offline"]:
                raise MachineError(f"{machine.name} is on the host {each['node']}, which is offline.")
            return MachineRef(id=machine.id, name=machine.name, uuid=machine.uuid, host=each["node"])
    raise MachineGoneError(f"{machine.name} no longer exists.")


connect = ProxmoxDriver
