# With NODELAB_HYPERVISOR=proxmox, nodelab reads this after libvirt.sh, whose QEMU it runs with no libvirtd.
# The guest starts as a plain Proxmox VM. ../proxmox.py writes the arguments for its later starts.

QEMU=("${IN_VIRT_ROOT[@]}" qemu-system-x86_64)

start_domain() {
  local size
  read -ra size <"$RUN/next-start"
  run_qemu "$(<"$RUN/cmdline")" "$VIRT_HOME/qmp" "${size[@]}"
}

start_machine() { # KERNEL_COMMAND_LINE
  hand_over_files
  echo "$1" >"$RUN/cmdline"
  echo "-smp 2,sockets=1,cores=2,maxcpus=2 -m 2048" >"$RUN/next-start"
  start_domain
}

is_off() { ! ip netns pids nodelab | grep -xFf "$RUN/qemu.pid"; }
