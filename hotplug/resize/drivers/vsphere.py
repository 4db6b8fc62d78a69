"""VMware vSphere, which only grows a running machine."""

import http.client
import ssl
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from xml.parsers.expat import ExpatError

from pyVim.connect import SmartStubAdapter
from pyVmomi import vim, vmodl

from hotplug.model.quantity import GIB, MIB
from hotplug.model.text import printable
from hotplug.model.vm import (
    HypervisorError,
    NodeIdentity,
    Range,
    UnfinishedError,
    VirtualMachine,
    VmChange,
    VmSize,
)
from hotplug.resize.config import VsphereEntry
from hotplug.resize.drivers import innermost_cause

_CALL_TIMEOUT = 20
_POLL = 0.2
_NEVER = "vSphere cannot take that from a running machine."
_SMALL = 3 * GIB


class VsphereDriver:
    def __init__(self, content: Any, *, host: str, secret: str, overcommit: bool = False) -> None:
        """`content` is the service's, with a session."""
        self._content, self._host, self._secret = content, host, secret
        self._overcommit = overcommit
        self._found: dict[str, Any] = {}

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        with _errors(self._host, self._secret):
            found = {
                machine._moId: machine
                for each in _uuids(node)
                for machine in self._content.searchIndex.FindAllByUuid(None, each, True, False) or ()
                if machine.runtime.powerState == "poweredOn"
            }
            self._found |= found
            return [_describe(machine, self._overcommit) for machine in found.values()]

    def read(self, vm: VirtualMachine) -> VirtualMachine:
        with _errors(self._host, self._secret):
            return _describe(self._running(vm), self._overcommit)

    def resize(self, vm: VirtualMachine, change: VmChange, *, timeout: float) -> None:
        size, deadline = change.size, time.monotonic() + timeout
        if size.cpus < vm.size.cpus or size.memory_bytes < vm.size.memory_bytes:
            raise HypervisorError(_NEVER)
        if size == vm.size:
            return
        with _errors(self._host, self._secret):
            machine = self._running(vm)
            config = machine.config
            if _size(config) != vm.size:
                raise HypervisorError(f"something else has resized {vm.name} meanwhile. Try again.")
            spec = vim.vm.ConfigSpec(
                changeVersion=config.changeVersion,
                numCPUs=size.cpus if size.cpus != vm.size.cpus else None,
                memoryMB=size.memory_bytes // MIB if size.memory_bytes != vm.size.memory_bytes else None,
            )
            task = machine.ReconfigVM_Task(spec)
            while (info := task.info).state not in ("success", "error"):
                if time.monotonic() > deadline:
                    raise UnfinishedError(f"vSphere's task has not ended in {timeout:g} s.")
                time.sleep(_POLL)
            if info.state == "error":
                raise info.error

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        """A machine has only the one configuration."""

    def close(self) -> None:
        with suppress(HypervisorError), _errors(self._host, self._secret):
            self._content.sessionManager.Logout()

    def _running(self, vm: VirtualMachine) -> Any:
        machine = self._found[vm.id]
        if machine.runtime.powerState != "poweredOn":
            raise HypervisorError(f"{vm.name} no longer runs.")
        return machine


def connect(entry: VsphereEntry) -> VsphereDriver:
    secret = entry.secret()
    with _errors(entry.host, secret):
        tls = ssl.create_default_context(cafile=entry.ca_file)
        if not entry.verify_tls:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        try:
            stub = SmartStubAdapter(
                entry.host, entry.port, sslContext=tls, httpConnectionTimeout=_CALL_TIMEOUT
            )
        except OSError:
            raise
        except Exception:  # pyvmomi has no class for this
            raise HypervisorError(f"{entry.host} does not answer as vSphere does. Check it.") from None
        content: Any = vim.ServiceInstance("ServiceInstance", stub).RetrieveContent()
        content.sessionManager.Login(entry.user, secret, None)
    return VsphereDriver(content, host=entry.host, secret=secret, overcommit=entry.overcommit)


@contextmanager
def _errors(host: str, secret: str) -> Iterator[None]:
    def shown(text: object) -> str:
        return printable(str(text).replace(secret, "***"), 300).rstrip(".")

    try:
        yield
    except vmodl.MethodFault as fault:
        cure = ""
        if isinstance(fault, vim.fault.InvalidLogin | vim.fault.NoPermission):
            cure = " Check the user, its password and its privileges."
        elif isinstance(fault, vim.fault.ConcurrentAccess | vim.fault.TaskInProgress):
            cure = " Something else is changing the machine. Try again."
        raise HypervisorError(f"vSphere: {shown(fault.msg or fault._wsdlName)}.{cure}") from None
    except (OSError, http.client.HTTPException, ExpatError) as error:
        cure = " Name its CA with ca_file." * isinstance(error, ssl.SSLCertVerificationError)
        raise UnfinishedError(f"cannot reach {host}: {shown(innermost_cause(error))}.{cure}") from None


def _uuids(node: NodeIdentity) -> list[str]:
    if node.provider_id.startswith("vsphere://"):
        return [node.provider_id.rpartition("/")[2].lower()]
    try:
        seen = uuid.UUID(node.system_uuid)
    except ValueError:
        return []
    # Most guests read the first three groups with their bytes reversed.
    return [str(seen), str(uuid.UUID(bytes_le=seen.bytes))]


def _size(config: Any) -> VmSize:
    return VmSize(cpus=config.hardware.numCPU, memory_bytes=config.hardware.memoryMB * MIB)


def _describe(machine: Any, overcommit: bool) -> VirtualMachine:
    config, host = machine.config, machine.runtime.host
    size, summary = _size(config), host.summary
    used = summary.quickStats.overallMemoryUsage
    if not overcommit:  # memory that a guest has been given counts only once it has been touched
        guests = (each.summary for each in host.vm)
        promised = sum(g.config.memorySizeMB or 0 for g in guests if g.runtime.powerState == "poweredOn")
        used = max(used or 0, promised)
    return VirtualMachine(
        id=machine._moId,
        name=config.name,
        size=size,
        next_start=size,
        cpus=_cpu_range(config, summary.hardware.numCpuThreads),
        memory=_memory_range(config),
        host=host.name,
        host_free_memory=None if used is None else summary.hardware.memorySize - used * MIB,
    )


def _cpu_range(config: Any, host_threads: int) -> Range:
    present, on = config.hardware.numCPU, config.cpuHotAddEnabled
    return Range(
        least=present,
        most=max(present, host_threads) if on else present,
        steps=((0, config.hardware.numCoresPerSocket or 1),),
        why_no_less=_NEVER,
        why_no_more="Its host has no more." if on else "Power it off, and enable CPU Hot Add.",
        one_way=True,
    )


def _memory_range(config: Any) -> Range:
    present = config.hardware.memoryMB * MIB
    most, why = (config.hotPlugMemoryLimit or 0) * MIB or 16 * present, "Power-cycle it to raise that limit."
    if not config.memoryHotAddEnabled:
        most, why = present, "Power it off, and enable Memory Hot Plug."
    elif present <= _SMALL:
        most, why = min(most, _SMALL), "Linux cannot grow past that. Power it off, and give it over 3 GiB."
    step = (config.hotPlugMemoryIncrementSize or 4) * MIB
    return Range(
        least=present, most=most, steps=((0, step),), why_no_less=_NEVER, why_no_more=why, one_way=True
    )
