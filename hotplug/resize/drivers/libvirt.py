"""libvirt with QEMU: CPUs, DIMMs and virtio-mem."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import libvirt

from hotplug.model.preparation import Headroom, Preparation
from hotplug.model.resize import RefusedError
from hotplug.model.text import human_bytes, printable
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
from hotplug.resize.config import LibvirtEntry
from hotplug.resize.drivers import read_matching
from hotplug.resize.drivers.domain_room import plan_room
from hotplug.resize.drivers.domain_xml import Domain, unmatched_dimms
from hotplug.resize.drivers.libvirt_host import Host

_LIVE, _CONFIG = libvirt.VIR_DOMAIN_AFFECT_LIVE, libvirt.VIR_DOMAIN_AFFECT_CONFIG
_POLL = 0.1
_STALL = 60
"""Seconds to wait for a guest that makes no progress."""
_REST = 3
"""QEMU tells libvirt of virtio-mem's size once a second, so a figure that has stood this long is true."""
_CPU_TRIES = 3
_KEEPALIVE = (5, 5)
_MIGRATING = [
    (libvirt.VIR_DOMAIN_PAUSED, reason)
    for reason in (libvirt.VIR_DOMAIN_PAUSED_MIGRATION, libvirt.VIR_DOMAIN_PAUSED_POSTCOPY)
]
"""In a migration both hosts have the domain, and one of the two is in such a state."""
_LOST = (libvirt.VIR_ERR_RPC, libvirt.VIR_ERR_SYSTEM_ERROR, libvirt.VIR_ERR_INVALID_CONN)


def _serve_keepalives() -> None:
    while True:
        libvirt.virEventRunDefaultImpl()


# libvirt would print every error, and without an event loop a call on a dead connection never returns.
libvirt.registerErrorHandler(lambda *_: None, None)
libvirt.virEventRegisterDefaultImpl()
threading.Thread(target=_serve_keepalives, name="libvirt", daemon=True).start()


@contextmanager
def _errors(refusal: type[HypervisorError] = MachineError, *, changing: bool = False) -> Iterator[None]:
    """`refusal` is raised where libvirt has answered with an error."""
    try:
        yield
    except libvirt.libvirtError as error:
        code, message = error.get_error_code(), f"libvirt: {printable(error, 300).rstrip('.')}."
        if code == libvirt.VIR_ERR_AUTH_FAILED:
            raise LoginRefusedError(message) from None
        if code == libvirt.VIR_ERR_NO_DOMAIN:
            raise MachineGoneError(message) from None
        lost = code in _LOST or error.get_error_domain() == libvirt.VIR_FROM_RPC
        if changing and (lost or code == libvirt.VIR_ERR_OPERATION_TIMEOUT):
            raise UnfinishedError(message) from None
        raise (HypervisorError if lost else refusal)(message) from None


class LibvirtDriver:
    def __init__(self, entry: LibvirtEntry) -> None:
        self._entry = entry
        with _errors(HypervisorError):
            # Only this call reads auth.conf. Whatever that file lacks, nobody is there to be asked.
            login = [[libvirt.VIR_CRED_AUTHNAME, libvirt.VIR_CRED_PASSPHRASE], lambda *_: 0, None]
            self._connection = libvirt.openAuth(entry.uri, login, 0)
        with suppress(libvirt.libvirtError):  # not every transport has it
            self._connection.setKeepAlive(*_KEEPALIVE)

    def list_machines(self) -> Listing:
        machines, gaps = [], []
        with _errors(HypervisorError):
            host = self._connection.getHostname()
            for each in self._connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
                with suppress(MachineGoneError), _errors(HypervisorError):  # it may have just stopped
                    if tuple(each.state()) in _MIGRATING:
                        gaps.append(f"{each.name()} is migrating. Try again when that has ended.")
                        continue
                    uuid, shown = each.UUIDString(), _live(each).guest_uuid
                    machines.append(
                        MachineRef(id=uuid, name=each.name(), uuid=uuid, other_uuid=shown, host=host)
                    )
        return Listing(machines=tuple(machines), gaps=tuple(gaps))

    def find(self, node: NodeIdentity) -> list[VirtualMachine]:
        return read_matching(self, self.list_machines(), node)

    def read(self, machine: MachineRef) -> VirtualMachine:
        with _errors():
            return self._describe(self._lookup(machine))

    def resize(
        self, vm: VirtualMachine, change: VmChange, *, timeout: float, guard: Guard = unguarded
    ) -> None:
        deadline, present = time.monotonic() + timeout, change.expected
        with _errors(changing=True):
            domain = self._lookup(vm)
            live = _after_any_plug(domain)
            if not change.is_due(vm.name, live.size()):
                return
            # What is added is saved at once. What is removed is saved once it has gone.
            lasting = _LIVE | (_CONFIG if domain.isPersistent() else 0)
            if change.size.cpus > present.cpus:
                _add_cpus(domain, live, change.size.cpus)
            for dimm in reversed(live.dimms):
                if dimm.slot in change.slots:
                    guard()
                    _remove_dimm(domain, dimm.slot, dimm.xml(), deadline)
            if change.size.memory_bytes != present.memory_bytes:
                _move_memory(domain, change, lasting, deadline, guard)
            if change.size.cpus < present.cpus:
                _remove_cpus(domain, change.size.cpus, deadline, guard)

    def save(self, vm: VirtualMachine, size: VmSize) -> None:
        with _errors(changing=True):
            domain = self._lookup(vm)
            if (live := _after_any_plug(domain)).pending:
                for device in live.virtio_mem:
                    domain.updateDeviceFlags(device.xml(requested=device.amount("current")), _LIVE)
                _await_virtio_mem(domain, time.monotonic() + _STALL)
            if not domain.isPersistent():
                return
            if size.cpus != vm.next_start.cpus:
                domain.setVcpusFlags(size.cpus, _CONFIG | libvirt.VIR_DOMAIN_VCPU_HOTPLUGGABLE)
            if size.memory_bytes != vm.next_start.memory_bytes:
                _save_memory(domain)

    def prepare(self, vm: VirtualMachine, wanted: Headroom, *, dry_run: bool) -> Preparation:
        with _errors():
            domain = self._lookup(vm)
            if not domain.isPersistent():
                raise RefusedError(f"{vm.name} is transient, and has no next start. Define it first.")
            # Without SECURE, the definition that is written back would lose its passwords.
            xml = domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE | libvirt.VIR_DOMAIN_XML_SECURE)
            host = Host(self._connection, libvirt.libvirtError).facts_for(Domain(xml))
            preparation, edited = plan_room(xml, wanted, host, given=_live(domain).given_memory)
            if preparation.changes and not dry_run:
                self._connection.defineXMLFlags(edited, libvirt.VIR_DOMAIN_DEFINE_VALIDATE)
            return preparation

    def close(self) -> None:
        with suppress(libvirt.libvirtError):
            self._connection.close()

    def _lookup(self, vm: MachineRef) -> Any:
        domain = self._connection.lookupByUUIDString(vm.id)
        if not domain.isActive():
            raise MachineGoneError(f"{vm.name} no longer runs on {vm.host}.")
        return domain

    def _describe(self, domain: Any) -> VirtualMachine:
        live, host = _live(domain), Host(self._connection, libvirt.libvirtError)
        saved = _saved(domain) if domain.isPersistent() else live
        spare, page_size = host.spare_memory(self._entry, live), host.page_size(live)
        return VirtualMachine(
            id=domain.UUIDString(),
            name=live.name,
            uuid=domain.UUIDString(),
            other_uuid=live.guest_uuid,
            size=live.size(),
            next_start=live.size() if saved is live else saved.size("requested"),
            cpus=live.cpu_range(saved),
            memory=live.memory_range(saved, page_size),
            removal="any",
            dimms=live.vm_dimms(),
            virtio_mem=live.plugged_virtio_mem,
            pending=live.pending,
            host=self._connection.getHostname(),
            host_free_memory=spare.amount,
            host_memory_advice=spare.advice,
            awaits_power_cycle=saved.max_cpus > live.max_cpus or saved.has_more_memory_room(live),
            huge_pages=human_bytes(page_size) if page_size else "",
            starts_ballooned=live.starts_ballooned(saved),
            warnings=live.balloon_warnings(saved),
        )


def _live(domain: Any) -> Domain:
    return Domain(domain.XMLDesc(0))


def _after_any_plug(domain: Any) -> Domain:
    """While virtio-mem grows, its figure lags, and a request that went by that would take memory back."""
    if (live := _live(domain)).is_plugging:
        _await(domain, lambda each: not each.is_plugging, time.monotonic() + _STALL, stall=_REST)
        return _live(domain)
    return live


def _saved(domain: Any) -> Domain:
    return Domain(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE))


def _add_cpus(domain: Any, live: Domain, count: int) -> None:
    """One by one, and by number: a call that gave the total would remove CPUs if it came late."""
    for cpus in live.absent_cpus(count - live.size().cpus):
        domain.setVcpu(cpus, 1, _LIVE)
    if domain.isPersistent() and _saved(domain).size().cpus < count:
        domain.setVcpusFlags(count, _CONFIG | libvirt.VIR_DOMAIN_VCPU_HOTPLUGGABLE)


def _remove_cpus(domain: Any, count: int, deadline: float, guard: Guard) -> None:
    """A call waits only 5 s for each CPU, and libvirt may need another call to see that one has gone."""
    tries = _CPU_TRIES
    while (present := _live(domain).size().cpus) > count:
        guard()
        try:
            domain.setVcpusFlags(count, _LIVE)
            return
        except libvirt.libvirtError as error:
            tries = _CPU_TRIES if _live(domain).size().cpus < present else tries - 1
            timed_out = error.get_error_code() == libvirt.VIR_ERR_OPERATION_TIMEOUT
            if not (timed_out and tries) or time.monotonic() > deadline:
                raise


def _remove_dimm(domain: Any, slot: int, xml: str, deadline: float) -> None:
    domain.detachDeviceFlags(xml, _LIVE)  # after 5 s it reports success, even if the DIMM is still there
    if not _await(domain, lambda live: all(each.slot != slot for each in live.dimms), deadline):
        raise UnfinishedError(f"the guest has not let go of the DIMM in slot {slot}. See its `dmesg`.")


def _move_memory(domain: Any, change: VmChange, lasting: int, deadline: float, guard: Guard) -> None:
    """virtio-mem comes first, as it takes no slot and can leave in small steps."""
    live = _live(domain)
    more = change.size.memory_bytes - live.size().memory_bytes
    if more < 0 and change.size.memory_bytes > change.expected.memory_bytes:
        raise SizeChangedError(f"something else has grown {live.name} meanwhile. Try again.")
    for device in live.virtio_mem if more > 0 else reversed(live.virtio_mem):
        current = device.amount("current")
        requested = min(max(current + more, 0), device.amount("size"))
        if requested != device.amount("requested"):
            guard()
            domain.updateDeviceFlags(device.xml(requested=requested), _LIVE)
        more -= requested - current
    _await_virtio_mem(domain, deadline)
    if lasting & _CONFIG:  # in a call of its own, as the running device's XML does not match the saved one
        _save_virtio_mem(domain)
    if more > 0:
        domain.attachDeviceFlags(live.new_dimm(more), lasting)


def _await_virtio_mem(domain: Any, deadline: float) -> None:
    if not _await(domain, lambda live: not live.pending, deadline):
        raise MachineError(
            f"virtio-mem has stopped at {human_bytes(_live(domain).plugged_virtio_mem)}. "
            "The guest lacks its driver, or cannot free that memory."
        )


def _await(domain: Any, done: Callable[[Domain], bool], deadline: float, stall: float = _STALL) -> bool:
    last, moved_at = None, time.monotonic()
    while not done(live := _live(domain)):
        if live.size() != last:
            last, moved_at = live.size(), time.monotonic()
        if time.monotonic() > min(deadline, moved_at + stall):
            return False
        time.sleep(_POLL)
    return True


def _save_memory(domain: Any) -> None:
    only_live, only_saved = unmatched_dimms(_live(domain), saved := _saved(domain))
    for dimm in only_saved:
        domain.detachDeviceFlags(dimm.xml(), _CONFIG)
    for dimm in only_live:
        domain.attachDeviceFlags(saved.new_dimm(dimm.amount("size"), dimm.cell), _CONFIG)
    _save_virtio_mem(domain)


def _save_virtio_mem(domain: Any) -> None:
    for running, defined in zip(_live(domain).virtio_mem, _saved(domain).virtio_mem, strict=False):
        if running.amount("current") != defined.amount("requested"):
            domain.updateDeviceFlags(defined.xml(requested=running.amount("current")), _CONFIG)


connect = LibvirtDriver
