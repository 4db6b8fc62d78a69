# /etc/hotplug/config.yaml. No setting is needed: each line shows its default.
# After a change: systemctl restart hotplug
version: 1

# Found from the running kubelet unless given.
#kubelet_config:
#kubeconfig:
#node_name:
#cri_endpoint:

# The context to use in `kubeconfig`, if not its current one.
#context:

# Only the chart sets these: the pod that the daemon runs in, and where that has its witness volume.
#pod:
#witness:

# Bring up CPUs and memory that arrive offline. online_memory also covers later boots, by a file in
# /etc/tmpfiles.d. Use online_movable if DIMMs are to leave again.
#online_cpus: false
#online_memory: false
#memory_zone: online

# What to correct in running containers, and the runtime handlers that run them as plain processes.
#update_oom_scores: true
#update_swap_limits: true
#runtime_handlers: [runc, crun, nvidia]

# Close the Node to the scheduler for each raise, until the kubelet has seen it. Without that proof
# within fence_timeout, the raise is taken back. true is a taint; cordon makes some databases switch over.
#fence: true
#fence_timeout: 1m

# After a surprise unplug: report, cordon or evict.
#on_unplug: report

# follow a balloon once it has rested and has moved far enough, or ignore it.
#balloon: follow
#balloon_settle: 30s
#balloon_hysteresis: 64Mi

# Where another agent may cap what the node advertises.
#cap_file: /etc/hotplug/cap.yaml

# Restart the kubelet where a hold cannot do the job. restart_control_plane is the further
# consent needed where that restarts an API server too.
#restart_kubelet: false
#restart_control_plane: false
#restart_settle: 30s
#restart_interval: 10m

# /metrics and /healthz; off for neither.
#metrics_address: 127.0.0.1:9953
#log_format: auto
#log_level: info

# Timing.
#debounce: 50ms
#check_interval: 1s
#sweep_interval: 10s
#retry_min: 500ms
#retry_max: 15s
#api_timeout: 10s
#watch_timeout: 1m
#cri_timeout: 10s
#pending_after: 15s
#verdict_interval: 25s
