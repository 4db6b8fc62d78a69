"""A vSphere machine that enforces what govmomi's simulator does not. It stands in for pyvmomi's objects."""

from types import SimpleNamespace as Object

from pyVmomi import vim

from hotplug.resize.drivers.vsphere import VsphereDriver

BIOS_UUID = "4217a1b2-c3d4-e5f6-0718-293a4b5c6d7e"
GUEST_UUID = "B2A11742-D4C3-F6E5-0718-293A4B5C6D7E"


class Machine:
    def __init__(self, moid="vm-1", *, memory=4096, **config):
        self._moId, self.busy = moid, False
        usual = {"name": moid, "changeVersion": "1", "cpuHotAddEnabled": True, "memoryHotAddEnabled": True}
        usual |= {"hotPlugMemoryLimit": 16 * memory, "hotPlugMemoryIncrementSize": 128}
        self.config = Object(
            hardware=Object(numCPU=2, numCoresPerSocket=2, memoryMB=memory), **usual | config
        )
        summary = Object(
            hardware=Object(memorySize=128 << 30, numCpuThreads=16),
            quickStats=Object(overallMemoryUsage=32768),
        )
        guests = [
            Object(summary=Object(config=Object(memorySizeMB=40960), runtime=Object(powerState=state)))
            for state in ("poweredOn", "poweredOff")
        ]
        self.runtime = Object(powerState="poweredOn", host=Object(name="esx1", summary=summary, vm=guests))
        self.before_task = lambda: None

    def size(self):
        return self.config.hardware.numCPU, self.config.hardware.memoryMB << 20

    def ReconfigVM_Task(self, spec):  # noqa: N802
        self.before_task()
        if not (fault := self._fault(spec)):
            hardware = self.config.hardware
            hardware.numCPU, hardware.memoryMB = (
                spec.numCPUs or hardware.numCPU,
                spec.memoryMB or hardware.memoryMB,
            )
            self.config.changeVersion += "1"
        return Object(info=Object(state="error" if fault else "success", error=fault))

    def _fault(self, spec):
        config, hardware = self.config, self.config.hardware
        if self.busy:
            return vim.fault.TaskInProgress(msg="Another task is already in progress.")
        if spec.changeVersion not in (None, config.changeVersion):
            return vim.fault.ConcurrentAccess(msg="Cannot complete operation due to concurrent modification.")
        cpus, memory = spec.numCPUs, spec.memoryMB
        if cpus and not (config.cpuHotAddEnabled and hardware.numCPU < cpus <= 16 and cpus % 2 == 0):
            return vim.fault.CpuHotPlugNotSupported()
        fits = memory and hardware.memoryMB < memory <= config.hotPlugMemoryLimit and memory % 128 == 0
        return (
            vim.fault.MemoryHotPlugNotSupported()
            if memory and not (config.memoryHotAddEnabled and fits)
            else None
        )


def driver_for(*machines):
    index = Object(FindAllByUuid=lambda _, uuid, *flags: machines if uuid == BIOS_UUID else [])
    content = Object(searchIndex=index, sessionManager=Object(Logout=lambda: None))
    return VsphereDriver(content, host="vcenter", secret="hunter2")
