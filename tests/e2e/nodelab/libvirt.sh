# With NODELAB_HYPERVISOR=libvirt or libvirt-plain, nodelab reads this in place of its own way to start QEMU.
# libvirtd and a QEMU that survives the unplugging of a CPU come from a Debian root of their own. They run as
# `nobody`, in session mode, so they can touch no cgroup, device or service of the host.

VIRT_ROOT=$LAB/libvirt-trixie/root
VIRT_HOME=$RUN/libvirt
VIRT_URI="qemu+unix:///session?socket=$VIRT_HOME/libvirt/libvirt-sock"
DOMAIN=k8s-lab
IN_VIRT_ROOT=(unshare --mount sh -ec '
  root=$1 lab=$2; shift 2
  mkdir -p "$root$lab"
  mount --bind "$lab" "$root$lab"; mount --rbind /dev "$root/dev"
  mount --bind /proc "$root/proc"; mount --bind -o ro /sys "$root/sys"
  exec chroot --userspec nobody:nogroup "$root" "$@"' - "$VIRT_ROOT" "$LAB"
  env -i PATH=/usr/sbin:/usr/bin HOME="$VIRT_HOME" XDG_RUNTIME_DIR="$VIRT_HOME" XDG_CONFIG_HOME="$VIRT_HOME/c")

virsh() { "${IN_VIRT_ROOT[@]}" virsh --quiet --connect "$VIRT_URI" "$@"; }

build_libvirt() {
  rm -rf --one-file-system "$VIRT_ROOT.tmp"; mkdir -p "$(dirname "$VIRT_ROOT")"
  mmdebstrap --quiet --variant=apt --aptopt="$IMAGE/apt.conf" trixie "$VIRT_ROOT.tmp" "$(debian_mirror)" \
    --include="libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients qemu-system-x86 qemu-utils"
  mv "$VIRT_ROOT.tmp" "$VIRT_ROOT"
}

start_domain() {
  virsh start $DOMAIN
  cp "$VIRT_HOME/libvirt/qemu/run/$DOMAIN.pid" "$RUN/qemu.pid"
}

hand_over_files() { # to `nobody`
  [ -d "$VIRT_ROOT" ] || build_libvirt
  mkdir -p "$VIRT_HOME"; touch "$RUN/console.log"
  chown -R nobody:nogroup "$VIRT_HOME" "$RUN"/{disk.qcow2,swap.raw,console.log}
  chmod a+r "$IMAGE"/{vmlinuz,initrd,disk.raw} "$RUN/tools.raw"
  ln -s libvirt/qmp "$RUN/qmp"
}

make_plain() { # FILE; as `virt-install --vcpus 2 --memory 2048` leaves it, with no room to grow
  sed -i "/<maxMemory\|<topology\|<numa>/d; /<memory model=/,/<\/memory>/d; s|<vcpu .*|<vcpu>2</vcpu>|
    s|<memory unit.*|<memory>2097152</memory><currentMemory>2097152</currentMemory>|" "$1"
}

start_machine() { # KERNEL_COMMAND_LINE
  mkdir -p "$VIRT_HOME/c/libvirt"
  echo 'stdio_handler = "file"' >"$VIRT_HOME/c/libvirt/qemu.conf"
  sed "s|@IMAGE@|$IMAGE|; s|@RUN@|$RUN|; s|@CMDLINE@|$1|" "$HERE/domain.xml" >"$VIRT_HOME/domain.xml"
  [ "$HYPERVISOR" = libvirt ] || make_plain "$VIRT_HOME/domain.xml"
  hand_over_files
  ln -s "libvirt/.cache/libvirt/qemu/log/$DOMAIN.log" "$RUN/qemu.log"
  spawn libvirtd "${IN_VIRT_ROOT[@]}" libvirtd
  wait_for 60 test -S "$VIRT_HOME/libvirt/libvirt-sock"
  virsh define "$VIRT_HOME/domain.xml"
  start_domain
}

is_off() { [ "$(virsh domstate $DOMAIN)" = "shut off" ]; }

power_cycle() { # QEMU ends, and a new one starts from the domain's saved definition
  guest 'systemctl poweroff; echo 1 | tee /sys/fs/cgroup/kubepods*/cgroup.kill' >/dev/null || true
  guest -O exit 2>/dev/null || true
  wait_for 300 is_off
  start_domain
  sleep 1; echo -5 >"/proc/$(<"$RUN/qemu.pid")/autogroup" || true # as set_priority in ../machine.py
  wait_for 300 guest -o ConnectTimeout=5 true
  connect
  start_kubelet
}
