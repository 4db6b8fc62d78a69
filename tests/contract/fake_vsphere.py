"""A vCenter that enforces what govmomi's simulator does not. It stands in for pyVmomi's connection."""

from functools import reduce
from types import SimpleNamespace as Object

from pyVmomi import VmomiSupport, vim, vmodl

from hotplug.resize.config import VsphereEntry
from hotplug.resize.drivers.vsphere import VsphereDriver

BIOS_UUID = "4217a1b2-c3d4-e5f6-0718-293a4b5c6d7e"
GUEST_UUID = "B2A11742-D4C3-F6E5-0718-293A4B5C6D7E"
PAGE = 100


class Machine:
    def __init__(self, moid="vm-1", *, memory=4096, power="poweredOn", **config):
        self.moid = self.name = moid
        usual = {"name": moid, "changeVersion": "1", "cpuHotAddEnabled": True, "memoryHotAddEnabled": True}
        usual |= {"hotPlugMemoryLimit": 16 * memory, "hotPlugMemoryIncrementSize": 128, "uuid": BIOS_UUID}
        self.config = Object(
            hardware=Object(numCPU=2, numCoresPerSocket=2, memoryMB=memory), **usual | config
        )
        self.runtime = Object(powerState=power, host=vim.HostSystem("host-1"))
        self.unreadable = self.refusal = None
        """The faults with which reading it, and changing it, end."""
        self.before_task = lambda: None

    @property
    def summary(self):
        return Object(config=Object(memorySizeMB=self.config.hardware.memoryMB))

    def size(self):
        return self.config.hardware.numCPU, self.config.hardware.memoryMB << 20

    def reconfigure(self, spec):
        self.before_task()
        if not (fault := self.refusal or self._fault(spec)):
            hardware = self.config.hardware
            hardware.numCPU = spec.numCPUs or hardware.numCPU
            hardware.memoryMB = spec.memoryMB or hardware.memoryMB
            self.config.changeVersion += "1"
        return Object(info=Object(state="error" if fault else "success", error=fault))

    def _fault(self, spec):
        config, hardware = self.config, self.config.hardware
        if spec.changeVersion not in (None, config.changeVersion):
            return vim.fault.ConcurrentAccess(msg="Cannot complete operation due to concurrent modification.")
        cpus, memory = spec.numCPUs, spec.memoryMB
        if cpus and not (config.cpuHotAddEnabled and hardware.numCPU < cpus <= 16 and cpus % 2 == 0):
            return vim.fault.CpuHotPlugNotSupported()
        fits = memory and hardware.memoryMB < memory <= config.hotPlugMemoryLimit and memory % 128 == 0
        if memory and not (config.memoryHotAddEnabled and fits):
            return vim.fault.MemoryHotPlugNotSupported()
        return None


class Vcenter:
    """One host of 128 GiB, of which 32 are in use."""

    def __init__(self, *machines):
        self.machines, self.calls, self.expired = {each.moid: each for each in machines}, [], False
        hardware = Object(memorySize=VmomiSupport.long(128 << 30), numCpuThreads=VmomiSupport.short(16))
        summary = Object(hardware=hardware, quickStats=Object(overallMemoryUsage=32768))
        self.host = Object(name="esx1", summary=summary, unreadable=None)

    def connect(self, **fields):
        entry = VsphereEntry(
            name="vc", driver="vsphere", host="vcenter", user="u", password_env="P", **fields
        )
        return VsphereDriver(entry, self, "hunter2")

    def DropConnections(self):  # noqa: N802
        pass

    def InvokeMethod(self, target, method, arguments):  # noqa: N802
        self.calls.append(method.wsdlName)
        match method.wsdlName:
            case "RetrieveServiceContent":
                return Object(
                    sessionManager=vim.SessionManager("sessions", self),
                    viewManager=vim.view.ViewManager("views", self),
                    propertyCollector=vmodl.query.PropertyCollector("collector", self),
                    rootFolder=vim.Folder("root", self),
                )
            case "CreateContainerView":
                return vim.view.ContainerView("view", self)
            case "RetrievePropertiesEx":
                self._rest = self._retrieve(*arguments[0])
                return self._page()
            case "ContinueRetrievePropertiesEx":
                return self._page()
            case "ReconfigVM_Task":
                return self.machines[target._moId].reconfigure(*arguments)
        assert method.wsdlName in ("Login", "Logout", "DestroyView")
        return None

    def _page(self):
        page, self._rest = self._rest[:PAGE], self._rest[PAGE:]
        return Object(objects=page, token="more" if self._rest else None)

    def _retrieve(self, spec):
        (start,), wanted = spec.objectSet, {each.type: each.pathSet for each in spec.propSet}
        everything = {vim.VirtualMachine(moid): each for moid, each in self.machines.items()}
        everything[vim.HostSystem("host-1")] = self.host
        if not start.skip and start.obj not in everything:
            raise vmodl.fault.ManagedObjectNotFound(msg="The object has already been deleted.")
        found = []
        for managed in everything if start.selectSet else [start.obj]:
            source, paths = everything[managed], wanted[type(managed)]
            if fault := vim.fault.NotAuthenticated() if self.expired else source.unreadable:
                missing = [Object(path=path, fault=fault) for path in paths]
                found.append(Object(obj=managed, propSet=[], missingSet=missing))
            else:
                values = [Object(name=path, val=reduce(getattr, path.split("."), source)) for path in paths]
                found.append(Object(obj=managed, propSet=values, missingSet=[]))
        return found
