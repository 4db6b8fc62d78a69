"""VMware vSphere, which only grows a running machine.

Reading an attribute of a pyVmomi object is a call of its own, which fails if that object has just been
deleted or may not be seen. So everything is read through the property collector, which leaves such
objects out.
"""

import http.client
import shlex
import ssl
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any
from xml.etree import ElementTree
from xml.parsers.expat import ExpatError

from pyVmomi import SoapStubAdapter, VmomiSupport, vim, vmodl

from hotplug.model.preparation import Headroom, Preparation, SettingChange
from hotplug.model.quantity import GIB, MIB
from hotplug.model.resize import RefusedError
from hotplug.model.text import human_bytes
from hotplug.model.vm import (
    Guard,
    HypervisorError,
    Listing,
    LoginRefusedError,
    MachineError,
    MachineGoneError,
    MachineRef,
    NodeIdentity,
    Range,
    SizeChangedError,
    UnfinishedError,
    VirtualMachine,
    VmChange,
    VmSize,
    unguarded,
)
from hotplug.resize.config import VsphereEntry
from hotplug.resize.drivers import https, read_matching
from hotplug.resize.drivers.host_memory import spare_memory

_CALL_TIMEOUT = 20
_POLL = 0.2
_NEVER = "vSphere cannot take that from a running machine."
_SMALL = 3 * GIB
_MOST_GROWTH = 16
_Collector: Any = vmodl.query.PropertyCollector
_Properties = dict[str, Any]
_POWER, _HOST, _MEMORY = "runtime.powerState", "runtime.host", "summary.config.memorySizeMB"


class VsphereDriver:
    def __init__(self, entry: VsphereEntry, stub: Any, secret: str) -> None:
        """It logs in through `stub`, which is pyVmomi's connection."""
        self._entry, self._stub, self._secret = entry, stub, secret
        with self._errors(HypervisorError):
            service: Any = vim.ServiceInstance("ServiceInstance", stub)
            self._content = service.RetrieveContent()
            self._content.sessionManager.Login(entry.user, secret, None)

    def list_machines(self) -> Listing:
        wanted = {vim.VirtualMachine: ["name", "config.uuid", _POWER, _HOST], vim.HostSystem: ["name"]}
        with self._errors(HypervisorError):
            view = self._content.viewManager.CreateContainerView(self._content.rootFolder, list(wanted), True)
            found = self._collect(view, wanted, through=(vim.view.ContainerView, "view"))
            view.Destroy()
        machines = (
            MachineRef(
                id=str(machine._moId),
                name=str(each.get("name", "")),
                uuid=str(each["config.uuid"]).lower(),
                other_uuid=_swapped(each["config.uuid"]),
                host=str(found.get(each.get(_HOST), {}).get("name", "")),
            )
            for machine, each in found.items()
            if each.get(_POWER) == "poweredOn" and each.get("config.uuid")
        )
        return Listing(machines=tuple(machines), provider="vsphere")

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        return read_matching(self, self.list_machines(), node)

    def read(self, machine: MachineRef) -> VirtualMachine:
        with self._errors():
            config, host = self._running(machine)
            wanted = {vim.HostSystem: ["name", "summary"], vim.VirtualMachine: [_POWER, _MEMORY]}
            found = self._collect(host, wanted, through=(vim.HostSystem, "vm"))
        if "summary" not in found.get(host, {}):
            raise MachineError(f"the host of {machine.name} cannot be read. Give the user read-only access.")
        summary, size = found[host]["summary"], _size(config)
        total, used = int(summary.hardware.memorySize), summary.quickStats.overallMemoryUsage
        promised = sum(int(e.get(_MEMORY) or 0) for e in found.values() if e.get(_POWER) == "poweredOn")
        unused = None if used is None else total - int(used) * MIB
        spare = spare_memory(self._entry, total=total, promised=promised * MIB, unused=unused)
        return VirtualMachine(
            id=machine.id,
            name=str(config.name),
            uuid=machine.uuid,
            other_uuid=machine.other_uuid,
            size=size,
            next_start=size,
            cpus=_cpu_range(config, int(summary.hardware.numCpuThreads)),
            memory=_memory_range(config),
            host=str(found[host].get("name", "")),
            host_free_memory=spare.amount,
            host_memory_advice=spare.advice,
        )

    def resize(
        self, vm: VirtualMachine, change: VmChange, *, timeout: float, guard: Guard = unguarded
    ) -> None:
        present, size, deadline = change.expected, change.size, time.monotonic() + timeout
        if size.cpus < present.cpus or size.memory_bytes < present.memory_bytes:
            raise MachineError(_NEVER)
        with self._errors():
            config, _ = self._running(vm)
        if not change.is_due(vm.name, _size(config)):
            return
        spec = vim.vm.ConfigSpec(
            changeVersion=config.changeVersion,  # vSphere refuses the change if anything was edited since
            numCPUs=size.cpus if size.cpus != present.cpus else None,
            memoryMB=size.memory_bytes // MIB if size.memory_bytes != present.memory_bytes else None,
        )
        guard()
        with self._errors(changing=True):
            task: Any = vim.VirtualMachine(vm.id, self._stub).ReconfigVM_Task(spec)
        with self._errors(UnfinishedError, changing=True):
            while (info := task.info).state not in ("success", "error"):
                if time.monotonic() > deadline:
                    raise UnfinishedError(f"vSphere's task has not ended in {timeout:g} s.")
                time.sleep(_POLL)
        if info.state == "error":
            raise _explained(info.error, MachineError, self._secret)

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        """A machine has only the one configuration."""

    def prepare(self, vm: VirtualMachine, wanted: Headroom, *, dry_run: bool) -> Preparation:
        """vSphere takes these settings only while a machine is off, so this only gives the commands."""
        with self._errors():
            config, host = self._running(vm)
            summary = self._collect(host, {vim.HostSystem: ["summary"]})[host]["summary"]
        changes, present = {}, _size(config).memory_bytes
        if wanted.max_cpus and wanted.max_cpus > (threads := int(summary.hardware.numCpuThreads)):
            raise RefusedError(f"the host of {vm.name} has {threads} threads. Give --max-cpus {threads}.")
        if wanted.max_cpus and not config.cpuHotAddEnabled:
            changes["-cpu-hot-add-enabled=true"] = SettingChange("CPU Hot Add", "off", "on")
        if wanted.max_memory_bytes and wanted.max_memory_bytes > _memory_range(config).most:
            if not config.memoryHotAddEnabled:
                changes["-memory-hot-add-enabled=true"] = SettingChange("Memory Hot Plug", "off", "on")
            # It can grow to 16 times what it started with, and past 3 GiB only if it started with more.
            least = -(-wanted.max_memory_bytes // (_MOST_GROWTH * GIB)) * GIB
            least = max(least, _SMALL + GIB if present <= _SMALL < wanted.max_memory_bytes else 0)
            if least > present:
                changes[f"-m {least // MIB}"] = SettingChange(
                    "Memory", human_bytes(present), human_bytes(least)
                )
            elif not changes.get("-memory-hot-add-enabled=true"):
                changes[""] = SettingChange(
                    "Memory limit", human_bytes(_memory_range(config).most), "raised by a start"
                )
        which, flags = f"-vm.uuid {shlex.quote(vm.uuid)}", " ".join(filter(None, changes))
        commands = [f"govc vm.power -s {which}   # then wait until it is off"]
        if flags:
            commands.append(f"govc vm.change {which} {flags}")
        commands.append(f"govc vm.power -on {which}")
        return Preparation(changes=tuple(changes.values()), by_hand=True, commands=tuple(commands))

    def close(self) -> None:
        with suppress(HypervisorError), self._errors():
            self._content.sessionManager.Logout()
        self._stub.DropConnections()

    def _running(self, machine: MachineRef) -> tuple[Any, Any]:
        """The machine's configuration, and its host."""
        managed = vim.VirtualMachine(machine.id, self._stub)
        found = self._collect(managed, {vim.VirtualMachine: ["config", _POWER, _HOST]}).get(managed, {})
        config = found.get("config")
        if found.get(_POWER) != "poweredOn" or not config or config.uuid.lower() != machine.uuid:
            raise MachineGoneError(f"{machine.name} no longer runs.")
        return config, found[_HOST]

    def _collect(
        self, start: Any, wanted: dict[Any, list[str]], *, through: tuple[Any, str] | None = None
    ) -> dict[Any, _Properties]:
        """The properties of `start`, and of the objects in its property `through`."""
        onward = [_Collector.TraversalSpec(type=through[0], path=through[1], skip=False)] if through else []
        spec = _Collector.FilterSpec(
            objectSet=[_Collector.ObjectSpec(obj=start, skip=type(start) not in wanted, selectSet=onward)],
            propSet=[_Collector.PropertySpec(type=kind, pathSet=paths) for kind, paths in wanted.items()],
        )
        collector, found = self._content.propertyCollector, {}
        page = collector.RetrievePropertiesEx([spec], _Collector.RetrieveOptions())
        while page:
            for each in page.objects:
                # This is how an expired session shows, which must not pass for an empty inventory.
                for missing in each.missingSet:
                    if isinstance(missing.fault, vim.fault.NotAuthenticated):
                        raise missing.fault
                found[each.obj] = {value.name: value.val for value in each.propSet}
            page = page.token and collector.ContinueRetrievePropertiesEx(page.token)
        return found

    @contextmanager
    def _errors(
        self, refused: type[HypervisorError] = MachineError, *, changing: bool = False
    ) -> Iterator[None]:
        try:
            yield
        except vmodl.MethodFault as fault:
            raise _explained(fault, refused, self._secret) from None
        except (OSError, http.client.HTTPException, ExpatError) as error:
            kind = UnfinishedError if changing else HypervisorError
            raise kind(https.unreachable(self._entry, error, self._secret)) from None


def connect(entry: VsphereEntry, *, call_timeout: float = _CALL_TIMEOUT) -> VsphereDriver:
    secret, tls = entry.secret(), https.tls_context(entry)
    try:
        version = _newest_version(entry, tls, call_timeout)
    except (OSError, http.client.HTTPException, UnicodeError) as error:
        raise HypervisorError(https.unreachable(entry, error, secret)) from None
    stub = SoapStubAdapter(
        entry.host, entry.port, version=version, sslContext=tls, httpConnectionTimeout=call_timeout
    )
    return VsphereDriver(entry, stub, secret)


def _newest_version(entry: VsphereEntry, tls: ssl.SSLContext, timeout: float) -> str:
    """pyVmomi's own way to ask has no timeout."""
    host = entry.host.strip("[]")
    with closing(http.client.HTTPSConnection(host, entry.port, timeout=timeout, context=tls)) as connection:
        connection.request("GET", "/sdk/vimServiceVersions.xml")
        document = connection.getresponse().read(MIB)
    with suppress(ElementTree.ParseError):
        offered = {each.text for each in ElementTree.fromstring(document).iter("version")}
        for version in VmomiSupport.GetServiceVersions("vim25"):
            if VmomiSupport.versionIdMap[version] in offered:
                return str(version)
    raise HypervisorError(f"{entry.host} does not answer as vSphere does. Check it.")


def _explained(fault: Any, refused: type[HypervisorError], secret: str) -> HypervisorError:
    message = f"vSphere: {https.shown(fault.msg or fault._wsdlName, secret)}."
    if refused is UnfinishedError:  # whatever keeps us from seeing a task, it goes on
        return UnfinishedError(message)
    if isinstance(fault, vim.fault.InvalidLogin):
        return LoginRefusedError(f"{message} Check the user and its password.")
    if isinstance(fault, vim.fault.NotAuthenticated):
        return HypervisorError(f"{message} The session has ended. Try again.")
    if isinstance(fault, vim.fault.NoPermission):
        lacking = f"{fault.privilegeId or 'a privilege'} on {getattr(fault.object, '_moId', 'the machine')}"
        return refused(f"{message} The user lacks {https.shown(lacking, secret)}.")
    if isinstance(fault, vmodl.fault.ManagedObjectNotFound) and refused is MachineError:
        return MachineGoneError(message)
    if isinstance(fault, vim.fault.ConcurrentAccess):
        return SizeChangedError(f"{message} Something else has changed the machine. Try again.")
    if isinstance(fault, vim.fault.TaskInProgress):
        return refused(f"{message} Something else is changing the machine. Try again.")
    if isinstance(fault, vim.fault.RestrictedVersion | vmodl.fault.NotEnoughLicenses):
        return refused(f"{message} The host needs a license that allows hot-add and changes through the API.")
    return refused(message)


def _swapped(bios_uuid: str) -> str:
    """Most guests read the first three groups with their bytes reversed."""
    try:
        return str(uuid.UUID(bytes_le=uuid.UUID(bios_uuid).bytes))
    except ValueError:
        return ""


def _size(config: Any) -> VmSize:
    """pyVmomi's numbers are of its own types, which would be written to JSON as text."""
    return VmSize(cpus=int(config.hardware.numCPU), memory_bytes=int(config.hardware.memoryMB) * MIB)


def _cpu_range(config: Any, host_threads: int) -> Range:
    present, on = _size(config).cpus, config.cpuHotAddEnabled
    return Range(
        least=present,
        most=max(present, host_threads) if on else present,
        steps=((0, int(config.hardware.numCoresPerSocket or 1)),),
        why_no_less=_NEVER,
        why_no_more="Its host has no more." if on else "Power it off, and enable CPU Hot Add.",
        one_way=True,
    )


def _memory_range(config: Any) -> Range:
    present = _size(config).memory_bytes
    most, why = (
        int(config.hotPlugMemoryLimit or 0) * MIB or _MOST_GROWTH * present,
        "Power-cycle it to raise that limit.",
    )
    if not config.memoryHotAddEnabled:
        most, why = present, "Power it off, and enable Memory Hot Plug."
    elif present <= _SMALL:
        most, why = min(most, _SMALL), "Linux cannot grow past that. Power it off, and give it over 3 GiB."
    step = int(config.hotPlugMemoryIncrementSize or 4) * MIB
    return Range(
        least=present, most=most, steps=((0, step),), why_no_less=_NEVER, why_no_more=why, one_way=True
    )
