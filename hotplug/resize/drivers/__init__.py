"""The one interface to every hypervisor. A driver's module is imported only when it is used."""

from typing import Protocol

from hotplug.model.preparation import Headroom, Preparation
from hotplug.model.vm import (
    Guard,
    Listing,
    MachineError,
    MachineRef,
    NodeIdentity,
    VirtualMachine,
    VmChange,
    VmSize,
    unguarded,
)


class Driver(Protocol):
    """One connection, for one thread at a time.

    Every method may raise a HypervisorError, whose class says whose trouble it is. Only `resize` and
    `save` raise UnfinishedError.
    """

    def list_machines(self) -> Listing | None:
        """None if this driver cannot list, so that each node needs a `find` of its own.

        Keep the connection between listings: a driver may remember what makes the next one cheap.
        """

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        """The running machines with that provider ID or UUID. A name is never enough."""

    def read(self, machine: MachineRef) -> VirtualMachine: ...

    def resize(
        self, vm: VirtualMachine, change: VmChange, *, timeout: float, guard: Guard = unguarded
    ) -> None:
        """Change the running machine, unless it has that size already.

        It reads the machine once more, and raises SizeChangedError unless it has the expected size.
        It calls `guard` just before each request that could take something from the machine.
        """

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        """Withdraw what is pending, and make `size` that of the next start.

        Each of its figures is either the machine's true one, or that of `vm.next_start`.
        """

    def prepare(self, vm: VirtualMachine, wanted: Headroom, *, dry_run: bool) -> Preparation:
        """Write the settings that give the next start room to grow. The running machine is not changed.

        It raises RefusedError, and writes nothing, where the machine might then not start.
        """

    def close(self) -> None: ...


def read_matching(driver: Driver, listing: Listing, node: NodeIdentity) -> list[VirtualMachine]:
    """The `find` of a driver that can list."""
    found = listing.matching(node)
    if listing.gaps and not found:
        raise MachineError(" ".join(listing.gaps))
    return [driver.read(each) for each in found]
