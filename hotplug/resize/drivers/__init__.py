"""The one interface to every hypervisor. A driver's module is imported only when it is used."""

from typing import Protocol

from hotplug.model.vm import NodeIdentity, VirtualMachine, VmChange, VmSize


class Driver(Protocol):
    """One connection, for one thread at a time. Every method may raise HypervisorError."""

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        """The running machines with that provider ID or UUID. A name is never enough."""

    def read(self, vm: VirtualMachine) -> VirtualMachine: ...

    def resize(self, vm: VirtualMachine, change: VmChange, *, timeout: float) -> None:
        """Change the running machine, which has just been read. UnfinishedError means that it may go on."""

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        """Withdraw what is pending, and make `size` that of the next start.

        Each of its figures is either the machine's true one, or that of `vm.next_start`.
        """

    def close(self) -> None: ...


def innermost_cause(error: BaseException) -> str:
    """An HTTP library's own text is full of class names and addresses."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error)
