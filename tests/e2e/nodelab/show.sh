# Runs in the guest: prints what the kernel enforces, as JSON, read straight from /proc and cgroupfs.
# Only shell builtins, because the emulated guest takes a tenth of a second to start a program.
shopt -s nullglob extglob
for root in /sys/fs/cgroup/{,*/}?(*-)kubepods?(.slice)/; do root=${root%/}; break; done
while read -r key kib _; do
  case $key in MemTotal:) memory=$((kib * 1024)) ;; SwapTotal:) swap=$((kib * 1024)) ;; esac
done </proc/meminfo
{
  read -r kubelet </sys/fs/cgroup/system.slice/kubelet.service/cgroup.procs
  printf '{"online":"%s","memory":%s,"swap":%s,"kubelet_pid":%s,' "$(</sys/devices/system/cpu/online)" \
    "$memory" "$swap" "${kubelet:-0}"
  weight=$(<"$root/cpu.weight")
  printf '"kubepods":{"memory.max":"%s","cpu.weight":%s,"cpus":"%s","mems":"%s"},"containers":{' \
    "$(<"$root/memory.max")" "${weight:-0}" "$(<"$root/cpuset.cpus.effective")" "$(<"$root/cpuset.mems.effective")"
  comma=
  for group in "${root:-/none}"/{,*/}*pod*/*/; do
    group=${group%/}; id=${group##*[/-]}; id=${id%.scope}
    ((${#id} == 64)) && [[ $group != *conmon* && ! ${seen[$((16#${id:0:12}))]} ]] || continue
    seen[$((16#${id:0:12}))]=1
    spec=$(<"/run/containerd/io.containerd.runtime.v2.task/k8s.io/$id/config.json")
    [[ $spec =~ \"io.kubernetes.cri.container-name\":\"([^\"]+) ]] || continue
    container=${BASH_REMATCH[1]}
    [[ $spec =~ \"io.kubernetes.cri.sandbox-name\":\"([^\"]+) ]]
    swap=$(<"$group/memory.swap.max")
    if [ -d "$group/container" ]; then # crun under systemd adds a level; the lower limit binds
      group+=/container; inner=$(<"$group/memory.swap.max")
      if [[ $swap = max || ($inner != max && $inner -lt $swap) ]]; then swap=$inner; fi
    fi
    scores=; for pid in $(<"$group/cgroup.procs"); do read -r score <"/proc/$pid/oom_score_adj" && scores+=,$score; done
    [ -n "$scores" ] || continue
    printf '%s"%s/%s":{"oom":[%s],"swap":"%s","memory.max":"%s","memory.high":"%s","cpus":"%s","mems":"%s","cgroup":"%s"}' \
      "$comma" "${BASH_REMATCH[1]}" "$container" "${scores#,}" "$swap" "$(<"$group/memory.max")" \
      "$(<"$group/memory.high")" "$(<"$group/cpuset.cpus.effective")" "$(<"$group/cpuset.mems.effective")" "$group"
    comma=,
  done
  echo '}}'
} 2>/dev/null
