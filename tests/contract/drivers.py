"""What every hypervisor driver must do. A subclass gives the fixture `bench`."""

import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

import pytest

from hotplug.model.idset import IdSet
from hotplug.model.vm import LapsedError, MachineError, NodeIdentity, SizeChangedError, VmChange, VmSize
from hotplug.resize.config import parse_hypervisors
from hotplug.resize.drivers.connect import Connector

GIB, MIB = 1 << 30, 1 << 20


@dataclass(kw_only=True)
class Bench:
    connect: Callable
    node: NodeIdentity
    size: Callable[[], tuple[int, int]]
    """The CPUs and the bytes that the machine runs with, learnt past the driver."""
    next_start: Callable[[], tuple[int, int]] | None = None
    shrinks: bool = True
    enforces: bool = True


def entry(text, source="hypervisors.yaml"):
    return parse_hypervisors(f"hypervisors: [{{name: test, {text}}}]".encode(), source=source)[0]


def configured(text):
    """A way to connect to the one hypervisor that these fields of hypervisors.yaml describe."""
    return Connector(entry(text))


def certificate(folder):
    """The files of a self-signed certificate for 127.0.0.1, and of its key."""
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=hypervisor "
        "-keyout server.key -out server.crt -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "server.crt", folder / "server.key"


def to(vm, cpus, memory, slots=()):
    return VmChange(expected=vm.size, size=VmSize(cpus=cpus, memory_bytes=memory), slots=IdSet.of(slots))


def pair(size):
    return size.cpus, size.memory_bytes


class DriverContract:
    @pytest.fixture
    def driver(self, bench):
        with closing(bench.connect()) as driver:
            yield driver

    def test_it_finds_the_machine_and_tells_its_size(self, bench, driver):
        (vm,) = driver.find(bench.node)
        assert pair(vm.size) == pair(driver.read(vm).size) == bench.size()
        assert vm.cpus.least <= vm.size.cpus < vm.cpus.most
        assert vm.memory.least <= vm.size.memory_bytes < vm.memory.most

    def test_another_connection_reads_the_machine_that_a_listing_has(self, bench, driver):
        listing = driver.list_machines()
        (listed,) = listing.matching(bench.node) if listing else driver.find(bench.node)
        with closing(bench.connect()) as other:
            vm = other.read(listed)
        assert (vm.name, vm.uuid, vm.host, pair(vm.size)) == (
            listed.name,
            listed.uuid,
            listed.host,
            bench.size(),
        )

    def test_a_growth_that_comes_late_takes_nothing_from_a_larger_one(self, bench, driver):
        (vm,) = driver.find(bench.node)
        cpus, memory = bench.size()
        driver.resize(vm, to(vm, cpus, memory + GIB), timeout=60)
        with pytest.raises(SizeChangedError, match="something else has resized"):
            driver.resize(vm, to(vm, cpus, memory + 512 * MIB), timeout=60)
        assert bench.size() == (cpus, memory + GIB)

    def test_a_change_that_its_guard_stops_takes_nothing(self, bench, driver):
        def guard():
            raise LapsedError("too late.")

        (vm,) = driver.find(bench.node)
        with pytest.raises(LapsedError):
            driver.resize(vm, to(vm, vm.size.cpus, vm.size.memory_bytes + GIB), timeout=60, guard=guard)
        assert driver.read(vm).size == vm.size

    def test_a_name_alone_finds_nothing(self, bench, driver):
        (vm,) = driver.find(bench.node)
        other = "11111111-2222-3333-4444-555555555555"
        assert driver.find(replace(bench.node, node=vm.name, provider_id="", system_uuid=other)) == []

    def test_growth_lasts_and_asking_again_adds_nothing(self, bench, driver):
        (vm,) = driver.find(bench.node)
        cpus, memory = bench.size()
        wanted = vm.cpus.round_up(cpus + 1), vm.memory.round_up(memory + GIB + 512 * MIB)
        for _ in range(2):
            driver.resize(vm, to(vm, *wanted), timeout=60)
            vm = driver.read(vm)
            assert pair(vm.size) == pair(vm.next_start) == bench.size() == wanted
        assert not vm.pending
        assert not bench.next_start or bench.next_start() == wanted

    def test_memory_that_was_added_can_leave_or_the_range_says_that_it_cannot(self, bench, driver):
        (before,) = driver.find(bench.node)
        cpus, memory = bench.size()
        driver.resize(before, to(before, cpus, memory + 512 * MIB), timeout=60)
        vm = driver.read(before)
        if not bench.shrinks:
            assert vm.memory.least == memory + 512 * MIB
            return
        assert vm.memory.least <= memory
        change = to(vm, cpus, memory, [dimm.slot for dimm in vm.dimms if dimm not in before.dimms])
        for _ in range(2):
            driver.resize(vm, change, timeout=60)
            driver.save(vm := driver.read(vm), vm.size)
            vm = driver.read(vm)
            assert pair(vm.size) == pair(vm.next_start) == bench.size() == (cpus, memory)
        assert not bench.next_start or bench.next_start() == (cpus, memory)

    def test_a_call_that_fails_is_one_line_and_leaves_nothing_pending(self, bench, driver):
        if not bench.enforces:
            pytest.skip("this one takes any size")
        (vm,) = driver.find(bench.node)
        with pytest.raises(MachineError) as failure:
            driver.resize(vm, to(vm, vm.cpus.most + 8, vm.size.memory_bytes), timeout=60)
        assert str(failure.value).isprintable()
        driver.save(vm := driver.read(vm), vm.size)
        assert pair(vm.size) == pair(driver.read(vm).next_start) == bench.size()
        assert not bench.next_start or bench.next_start() == bench.size()
