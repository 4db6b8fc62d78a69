# Runs in the guest: takes back what a test may have done, and leaves the kubelet stopped.
shopt -s nullglob extglob
systemctl kill --signal CONT kubelet 2>/dev/null
systemctl stop 'hotplug*' 'lab-*.service' kubelet
for root in /sys/fs/cgroup/{,*/}?(*-)kubepods?(.slice)/; do echo 1 >"$root/cgroup.kill"; done
systemctl start containerd

units=(/{etc,run}/systemd/system/{,*.wants/}{hotplug*,kubelet.service.[d]})
rm -rf "${units[@]}" /{run,etc,opt,var/lib}/hotplug /usr/local/bin/hotplug /etc/kubernetes/manifests \
  /etc/kubernetes/kubelet.conf.d/!(40-driver.conf) /var/lib/kubelet/{cpu,memory}_manager_state* \
  /var/lib/kubelet/device-plugins/* /etc/udev/rules.d/* /etc/tmpfiles.d/hotplug-memory.conf \
  /etc/systemd/system/multi-user.target.wants/kubelet.service
((${#units[@]} == 0)) || systemctl daemon-reload
systemctl reset-failed

echo 0 >/proc/sys/vm/nr_hugepages
while read -r file _; do
  case $file in Filename | /dev/vdb) ;; /dev/*) swapoff "$file" ;; *) swapoff "$file" && rm -f "$file" ;; esac
done </proc/swaps
[[ $(</proc/swaps) = */dev/vdb* ]] || swapon /dev/vdb

for file in /sys/devices/system/cpu/cpu+([0-9])/online; do
  [[ $file = */cpu[01]/online ]] && echo 1 >"$file" || echo 0 >"$file"
done
echo online_movable >/sys/devices/system/memory/auto_online_blocks # so that every DIMM can leave again
for file in /sys/devices/system/memory/memory{?,1[0-5]}/state; do # the 2 GiB that it booted with
  [ "$(<"$file")" = online ] || echo online >"$file"
done
