"""Reading a libvirt domain. The XML is cut from what libvirt 11.3 gave for the lab's guest."""

import re
from types import SimpleNamespace

import pytest

from hotplug.model.preparation import Headroom
from hotplug.model.vm import VmDimm, VmSize
from hotplug.resize.config import LibvirtEntry
from hotplug.resize.drivers.domain_room import HostFacts, plan_room
from hotplug.resize.drivers.domain_xml import Domain, unmatched_dimms
from hotplug.resize.drivers.libvirt_host import Host

GIB, MIB = 1 << 30, 1 << 20
DIMM = """<memory model='dimm'>
  <target><size unit='KiB'>524288</size><node>0</node></target>
  <alias name='ua-hotplug-f4d3705d'/><address type='dimm' slot='0' base='0x140000000'/>
</memory>"""
GROWN = f"""<domain type='qemu' id='1'>
  <name>k8s-lab</name>
  <maxMemory slots='16' unit='KiB'>67108864</maxMemory>
  <memory unit='KiB'>3670016</memory>
  <vcpu placement='static' current='3'>8</vcpu>
  <vcpus>
    <vcpu id='0' enabled='yes' hotpluggable='no' order='1'/>
    <vcpu id='1' enabled='yes' hotpluggable='no' order='2'/>
    <vcpu id='2' enabled='yes' hotpluggable='yes' order='3'/>
    <vcpu id='3' enabled='no' hotpluggable='yes'/>
  </vcpus>
  <cpu><numa><cell id='0' cpus='0-7' memory='2097152' unit='KiB'/></numa></cpu>
  <devices>
    <memory model='virtio-mem'>
      <target>
        <size unit='KiB'>1048576</size><node>0</node><block unit='KiB'>2048</block>
        <requested unit='KiB'>1048576</requested><current unit='KiB'>262144</current>
      </target>
    </memory>
    {DIMM}
  </devices>
</domain>"""


def test_virtio_mem_counts_only_as_far_as_it_is_plugged():
    domain = Domain(GROWN)
    assert (domain.size(), domain.pending) == (VmSize(cpus=3, memory_bytes=2816 * MIB), True)
    assert domain.size("requested").memory_bytes == 3584 * MIB
    assert domain.vm_dimms() == (VmDimm(slot=0, size_bytes=512 * MIB),)
    assert (
        domain.memory_range(domain).least,
        domain.cpu_range(domain).least,
        domain.cpu_range(domain).most,
    ) == (2 * GIB, 2, 8)


@pytest.mark.parametrize(
    ("old", "new", "most", "cure"),
    [
        ("", "", 64 * GIB, "Raise <maxMemory>"),
        ("slots='16'", "slots='2'", 3584 * MIB, "Every memory slot is taken"),
        ("<maxMemory.*", "", 3584 * MIB, "Give the domain <maxMemory"),
    ],
)
def test_the_ceiling_names_the_setting_that_makes_it(old, new, most, cure):
    domain = Domain(re.sub(old, new, GROWN))
    memory = domain.memory_range(domain)
    assert (memory.most, cure in memory.why_no_more) == (most, True)


def test_without_a_list_of_vcpus_none_can_leave():
    assert Domain(re.sub("(?s)<vcpus>.*</vcpus>", "", GROWN)).cpu_range(Domain(GROWN)).least == 3


def test_a_new_dimm_goes_to_the_cell_with_the_least_memory():
    two = GROWN.replace("</numa>", "<cell id='1' memory='2097152' unit='KiB'/></numa>")
    assert "<size unit='KiB'>1048576</size><node>1</node>" in Domain(two).new_dimm(GIB)


def test_of_two_like_dimms_the_one_that_has_gone_leaves_the_definition():
    saved = GROWN.replace(DIMM, DIMM.replace("f4d3705d", "gone") + DIMM.replace("slot='0'", "slot='1'"))
    only_live, only_saved = unmatched_dimms(Domain(GROWN), Domain(saved))
    assert (only_live, [dimm.alias for dimm in only_saved]) == ([], ["ua-hotplug-gone"])


def test_a_growth_must_fit_the_saved_definition_too():
    saved = Domain(GROWN.replace("67108864", "4194304").replace(">8</vcpu>", ">4</vcpu>"))
    cpus, memory = Domain(GROWN).cpu_range(saved), Domain(GROWN).memory_range(saved)
    assert (cpus.most, memory.most) == (4, 4 * GIB)
    assert "saved definition has no room" in cpus.why_no_more
    assert "saved definition has no room" in memory.why_no_more


def test_the_uuid_that_the_guest_is_shown_counts():
    assert Domain(GROWN.replace("<name>", "<hwuuid>AB-12</hwuuid><name>")).guest_uuid == "ab-12"


@pytest.mark.parametrize(
    ("backing", "free_pages", "spare"),
    [
        ("<hugepages/>", 116, 116 * GIB),
        ("<hugepages><page size='1048576' unit='KiB'/></hugepages>", 0, 0),
        ("", 116, 8 * GIB - 3584 * MIB),
    ],
)
def test_a_pool_of_huge_pages_serves_only_the_domains_that_use_it(backing, free_pages, spare):
    """The host has 128 GiB, of which 120 are in the pool, and 6 of the rest are free."""
    xml = GROWN.replace("<vcpus>", f"<memoryBacking>{backing}</memoryBacking><vcpus>")
    pages = "<pages size='4'>2097152</pages><pages size='2048'>0</pages><pages size='1048576'>120</pages>"
    connection = SimpleNamespace(
        getCapabilities=lambda: (
            f"<c><host><topology><cells><cell id='0'>{pages}</cell></cells></topology></host></c>"
        ),
        getFreePages=lambda sizes, cell, count: {
            cell: {size: free_pages * (size == 1 << 20) for size in sizes}
        },
        getMemoryStats=lambda cell: {"total": 128 << 20, "free": 5 << 20, "cached": 1 << 20},
        listAllDomains=lambda flags: [SimpleNamespace(XMLDesc=lambda flags: xml)],
    )
    entry = LibvirtEntry(name="kvm", driver="libvirt", uri="qemu:///system")
    assert Host(connection, LookupError).spare_memory(entry, Domain(xml)).amount == spare


@pytest.mark.parametrize(
    ("backing", "page_size", "devices"),
    [("", 0, [(6 * GIB, 2 * MIB)]), ("<hugepages/>", GIB, [(6 * GIB, GIB)]), ("<locked/>", 0, [])],
)
def test_a_prepared_domain_gets_virtio_mem_in_blocks_of_its_pages_where_it_can(backing, page_size, devices):
    xml = f"<domain><memory>2097152</memory><vcpu>2</vcpu><memoryBacking>{backing}</memoryBacking></domain>"
    host = HostFacts(page_size=page_size, address_bits=39, has_virtio_mem=True)
    domain = Domain(plan_room(xml, Headroom(max_memory_bytes=8 * GIB), host, given=GIB)[1])
    assert [(each.amount("size"), each.amount("block")) for each in domain.virtio_mem] == devices
    assert (domain.size("requested").memory_bytes, domain.max_memory) == (2 * GIB, 8 * GIB)


@pytest.mark.parametrize(("given", "unsafe"), [(GIB, False), (4 * GIB, True)])
def test_a_prepared_domain_keeps_what_its_balloon_has_let_go_of(given, unsafe):
    xml = "<domain><memory>4194304</memory><currentMemory>{}</currentMemory><vcpu>2</vcpu></domain>"
    saved, live = xml.format(1 << 20), Domain(xml.format(given >> 10))
    assert live.starts_ballooned(Domain(saved)) == unsafe
    host = HostFacts(page_size=0, address_bits=39, has_virtio_mem=True)
    prepared = Domain(plan_room(saved, Headroom(max_memory_bytes=8 * GIB), host, given=live.given_memory)[1])
    assert prepared.size("requested").memory_bytes == given
