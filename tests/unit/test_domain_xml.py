"""Reading a libvirt domain. The XML is cut from what libvirt 11.3 gave for the lab's guest."""

import re

import pytest

from hotplug.model.vm import VmDimm, VmSize
from hotplug.resize.drivers.domain_xml import Domain, unmatched_dimms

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
    assert (domain.memory_range().least, domain.cpu_range().least, domain.cpu_range().most) == (2 * GIB, 2, 8)


@pytest.mark.parametrize(
    ("old", "new", "most", "cure"),
    [
        ("", "", 64 * GIB, "Raise <maxMemory>"),
        ("slots='16'", "slots='2'", 3584 * MIB, "Every memory slot is taken"),
        ("<maxMemory.*", "", 3584 * MIB, "Give the domain <maxMemory"),
    ],
)
def test_the_ceiling_names_the_setting_that_makes_it(old, new, most, cure):
    memory = Domain(re.sub(old, new, GROWN)).memory_range()
    assert (memory.most, cure in memory.why_no_more) == (most, True)


def test_without_a_list_of_vcpus_none_can_leave():
    assert Domain(re.sub("(?s)<vcpus>.*</vcpus>", "", GROWN)).cpu_range().least == 3


def test_a_new_dimm_goes_to_the_cell_with_the_least_memory():
    two = GROWN.replace("</numa>", "<cell id='1' memory='2097152' unit='KiB'/></numa>")
    assert "<size unit='KiB'>1048576</size><node>1</node>" in Domain(two).new_dimm(GIB)


def test_of_two_like_dimms_the_one_that_has_gone_leaves_the_definition():
    saved = GROWN.replace(DIMM, DIMM.replace("f4d3705d", "gone") + DIMM.replace("slot='0'", "slot='1'"))
    only_live, only_saved = unmatched_dimms(Domain(GROWN), Domain(saved))
    assert (only_live, [dimm.alias for dimm in only_saved]) == ([], ["ua-hotplug-gone"])
