<!-- The lab's guest under libvirt. libvirt.sh fills in the @NAMES@. -->
<domain type='qemu' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>k8s-lab</name>
  <maxMemory slots='16' unit='GiB'>64</maxMemory>
  <memory unit='GiB'>3</memory>
  <vcpu current='2'>8</vcpu>
  <!-- Linux keeps room for absent CPUs only under a hypervisor it knows, so the guest is told: VMware. -->
  <sysinfo type='smbios'><system><entry name='serial'>VMware-lab</entry></system></sysinfo>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
    <kernel>@IMAGE@/vmlinuz</kernel>
    <initrd>@IMAGE@/initrd</initrd>
    <cmdline>@CMDLINE@</cmdline>
    <smbios mode='sysinfo'/>
  </os>
  <features><acpi/><vmport state='on'/><tcg><tb-cache unit='GiB'>2</tb-cache></tcg></features>
  <cpu mode='custom' check='none'>
    <model>Nehalem</model>
    <feature policy='disable' name='hypervisor'/>
    <topology sockets='8' cores='1' threads='1'/>
    <numa><cell id='0' cpus='0-7' memory='2' unit='GiB'/></numa>
  </cpu>
  <devices>
    <disk type='file'>
      <driver name='qemu' type='qcow2' cache='unsafe'/><source file='@RUN@/disk.qcow2'/><target dev='vda' bus='virtio'/>
    </disk>
    <disk type='file'>
      <driver name='qemu' type='raw' cache='unsafe'/><source file='@RUN@/swap.raw'/><target dev='vdb' bus='virtio'/>
    </disk>
    <memory model='virtio-mem'>
      <target>
        <size unit='GiB'>1</size><node>0</node><block unit='MiB'>2</block><requested unit='MiB'>0</requested>
      </target>
    </memory>
    <controller type='usb' model='none'/>
    <memballoon model='virtio'/>
    <rng model='virtio'><backend model='builtin'/></rng>
    <serial type='file'><source path='@RUN@/console.log' append='on'/></serial>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-netdev'/><qemu:arg value='user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:2222-:22'/>
    <qemu:arg value='-device'/><qemu:arg value='virtio-net-pci,netdev=net,romfile=,bus=pcie.0,addr=0x10'/>
    <qemu:arg value='-drive'/><qemu:arg value='file=@RUN@/tools.raw,if=none,id=tools,format=raw,readonly=on'/>
    <qemu:arg value='-device'/><qemu:arg value='nvme,serial=tools,drive=tools,bus=pcie.0,addr=0x11'/>
    <!-- A second monitor, so that a test can ask QEMU itself what libvirt has done. -->
    <qemu:arg value='-qmp'/><qemu:arg value='unix:@RUN@/libvirt/qmp,server,nowait'/>
  </qemu:commandline>
</domain>
