# Runs in the guest, with the kubelet stopped: removes kubepods, so that all it holds next is the next kubelet's own.
shopt -s nullglob extglob globstar
for root in /sys/fs/cgroup/{,*/}?(*-)kubepods?(.slice)/; do
  root=${root%/}
  echo 1 >"$root/cgroup.kill"
  while [[ $(<"$root/cgroup.events") = *"populated 1"* ]]; do sleep 0.1; done
  [[ $root != *.slice ]] || systemctl stop "${root##*/}"
  for _ in {1..20}; do [ -d "$root" ] || break; find "$root" -depth -type d -delete; done 2>/dev/null
  [ ! -d "$root" ] || { echo "cannot remove $root" >&2; exit 1; }
done
