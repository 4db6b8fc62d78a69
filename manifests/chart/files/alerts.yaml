# Prometheus alert rules. They expect the daemons' scrape job to be called `hotplug`.
groups:
  - name: hotplug
    rules:
      # A hold outlives its daemon, so a node without one can go on advertising what it has lost.
      - alert: HotplugDown
        expr: up{job="hotplug"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: hotplug on {{ $labels.instance }} does not answer.
          description: The node no longer follows its size. See `systemctl status hotplug` there.

      - alert: HotplugAbsent
        expr: absent(up{job="hotplug"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No hotplug daemon is being scraped.
          description: No other hotplug alert can fire. Check the scrape job called hotplug.

      # A sound daemon makes a pass every five minutes. One that never has made one counts from its start.
      - alert: HotplugSilent
        expr: >-
          time() - (
            max without (loop) (hotplug_last_pass_timestamp_seconds{loop="machine"})
            or process_start_time_seconds{job="hotplug"}
          ) > 900
        labels: {severity: warning}
        annotations:
          summary: hotplug on {{ $labels.instance }} has finished no pass for 15 minutes.
          description: It runs, but cannot read the node or reach the API server. Run `hotplug doctor` there.

      - alert: HotUnplugDetected
        expr: max without (type, reason) (hotplug_condition{type="HotUnplugDetected"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost CPUs or memory."
          description: Run `hotplug status` there. Restore what was lost, or run `hotplug accept`.

      # Without the reason, so that one which gives way to another does not start the clock again.
      - alert: HotPlugPending
        expr: max without (type, reason) (hotplug_condition{type="HotPlugPending", reason!="Paused"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: hotplug on {{ $labels.instance }} has had work left undone for 15 minutes.
          description: "`hotplug status` there gives the reason and the cure."

      - alert: HotplugPodsDoNotFit
        expr: hotplug_refused_pods > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Running pods that a kubelet restart on {{ $labels.instance }} would fail: {{ $value }}."
          description: "`hotplug status` names them. Move them, or give the node its size back."

      # A node that uses the guarded restart instead needs none.
      - alert: HotplugPolicyMissing
        expr: hotplug_hold_policy == 0 and hotplug_hot_add_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No hold policy is in force for {{ $labels.instance }}.
          description: Its kubelet would undo a new size. Run `hotplug install --cluster` as a cluster admin.

      - alert: HotplugPaused
        expr: hotplug_paused == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: hotplug on {{ $labels.instance }} has been paused for 4 hours.
          description: The Node no longer follows the machine. Remove its hotplug.internal/paused annotation.

      - alert: HotplugContainersStale
        expr: hotplug_pending_containers > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Containers on {{ $labels.instance }} with stale OOM scores or swap limits: {{ $value }}."
          description: "`hotplug plan` there names them."

      - alert: HotplugErrors
        expr: rate(hotplug_errors_total[5m]) > 0
        for: 20m
        labels: {severity: info}
        annotations:
          summary: hotplug on {{ $labels.instance }} keeps failing at {{ $labels.source }}.
          description: "`hotplug status` there shows the last errors."

  # These expect a job called `hotplug-autoscaler`. Where there is none, they never fire.
  - name: hotplug-autoscaler
    rules:
      - alert: HotplugAutoscalerStalled
        expr: >-
          count(up{job="hotplug-autoscaler"})
          unless max(hotplug_autoscaler_last_pass_timestamp_seconds) > time() - 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The autoscaler has decided nothing for 10 minutes.
          description: No node grows for a waiting pod. Its log says whether it lacks the Lease or the API server.

      - alert: HotplugPodsWaitForGrowth
        expr: >-
          max(hotplug_autoscaler_waiting_pods{room="coming"}) > 0
          unless sum(increase(hotplug_autoscaler_pod_wait_seconds_count[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods have waited 10 minutes for nodes to grow, and none has got its room.
          description: "`kubectl describe pod` names each one's node, and `hotplug status NODE` shows its resize."

      - alert: HotplugNoNodeCanGrow
        expr: max(hotplug_autoscaler_waiting_pods{room="none"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Waiting pods that no node can grow for: {{ $value }}."
          description: "`kubectl describe pod` says why."

      - alert: HotplugResizesFail
        expr: >-
          sum by (direction) (
            increase(hotplug_autoscaler_resizes_total{result="failed"}[1h])
            or increase(hotplug_autoscaler_resizes_total{result="refused", direction="grow"}[1h])
          ) > 2
        labels: {severity: warning}
        annotations:
          summary: The autoscaler keeps failing to {{ $labels.direction }} nodes.
          description: "`kubectl get events -A --field-selector reason=AutoscaleFailed` gives the nodes and the causes."

      - alert: HotplugHypervisorUnusable
        expr: min by (hypervisor) (hotplug_autoscaler_hypervisor_usable) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The autoscaler cannot use the hypervisor {{ $labels.hypervisor }}.
          description: Its nodes neither grow nor give capacity back. `hotplug machines` asks it, and shows its answer.

      - alert: HotplugResizeLimitReached
        expr: max(hotplug_autoscaler_resizes_last_hour >= hotplug_autoscaler_max_resizes_per_hour)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The autoscaler has begun {{ $value }} resizes in an hour, which is its limit.
          description: For now nodes grow only for memory in use. Find what keeps changing the load, or raise --max-per-hour.

      - alert: HotplugNodeCannotGrow
        expr: max by (node, cause) (hotplug_autoscaler_node_cannot_grow) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} needs more memory for its running pods, and cannot get it: {{ $labels.cause }}."
          description: If use keeps rising, the kubelet will evict pods. Remove that obstacle, or move a pod away.

      # These three leave the reason out, so that one which gives way to another does not start the clock again.
      - alert: HotplugPoolNotReady
        expr: max by (pool) (hotplug_autoscaler_pool_condition{type="Ready"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} has not been Ready for 15 minutes.
          description: "`kubectl get resizepool {{ $labels.pool }} -o wide` gives the reason and the cure."

      - alert: HotplugPoolAtLimit
        expr: max by (pool) (hotplug_autoscaler_pool_condition{type="LimitReached"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} has been at its limit for 15 minutes.
          description: Its nodes grow only by what others give up. `kubectl describe resizepool {{ $labels.pool }}` names the limit.

      - alert: HotplugPoolUnderprovisioned
        expr: max by (pool) (hotplug_autoscaler_pool_condition{type="Provisioned", reason!="SizeUnknown"}) == 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Nodes of the pool {{ $labels.pool }} have lacked their minimum or their spare room for 30 minutes.
          description: "`kubectl describe resizepool {{ $labels.pool }}` says what holds them back."
