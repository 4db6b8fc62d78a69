# For `promtool test rules`. Each case has a sound node, `fine`, that must raise nothing.
rule_files: [../../manifests/alerts.yaml]
tests:
  - name: a daemon that stops answering, but not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="hotplug", instance="bad"}', values: 1 0x20}
      - {series: 'up{job="hotplug", instance="fine"}', values: 1x5 0 0 1x20}
    alert_rule_test:
      - {alertname: HotplugDown, eval_time: 5m}
      - {alertname: HotplugAbsent, eval_time: 20m}
      - alertname: HotplugDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, job: hotplug, instance: bad}
            exp_annotations:
              summary: hotplug on bad does not answer.
              description: The node no longer follows its size. See `systemctl status hotplug` there.

  - name: no scrape job
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="fine"}', values: 1x20}
    alert_rule_test:
      - alertname: HotplugAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: hotplug}
            exp_annotations:
              summary: No hotplug daemon is being scraped.
              description: No other hotplug alert can fire. Check the scrape job called hotplug.

  - name: a daemon that has fallen silent, and one that never spoke
    interval: 5m
    input_series:
      - {series: 'process_start_time_seconds{job="hotplug", instance="fine"}', values: 0x6}
      - {series: 'process_start_time_seconds{job="hotplug", instance="stuck"}', values: 0x6}
      - {series: 'process_start_time_seconds{job="hotplug", instance="mute"}', values: 0x6}
      - {series: 'process_start_time_seconds{job="other", instance="fine"}', values: 0x6}
      - {series: 'hotplug_last_pass_timestamp_seconds{job="hotplug", instance="fine", loop="machine"}', values: 0+300x6}
      - {series: 'hotplug_last_pass_timestamp_seconds{job="hotplug", instance="fine", loop="containers"}', values: 0x6}
      - {series: 'hotplug_last_pass_timestamp_seconds{job="hotplug", instance="stuck", loop="machine"}', values: 0 300x5}
    alert_rule_test:
      - {alertname: HotplugSilent, eval_time: 14m}
      - alertname: HotplugSilent
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, job: hotplug, instance: stuck}
            exp_annotations:
              summary: hotplug on stuck has finished no pass for 15 minutes.
              description: &silent It runs, but cannot read the node or reach the API server. Run `hotplug doctor` there.
          - exp_labels: {severity: warning, job: hotplug, instance: mute}
            exp_annotations:
              summary: hotplug on mute has finished no pass for 15 minutes.
              description: *silent

  - name: the conditions, through a change of reason, but not while paused
    interval: 1m
    input_series:
      - {series: 'hotplug_condition{instance="bad", type="HotPlugPending", reason="OfflineArrivals"}', values: 1x7 stale}
      - {series: 'hotplug_condition{instance="bad", type="HotPlugPending", reason="NoHoldPolicy"}', values: _x8 1x12}
      - {series: 'hotplug_condition{instance="bad", type="HotUnplugDetected", reason="ResourcesLost"}', values: 1x20}
      - {series: 'hotplug_condition{instance="fine", type="HotPlugPending", reason="Paused"}', values: 1x20}
      - {series: 'hotplug_condition{instance="fine", type="HotUnplugDetected", reason="NothingLost"}', values: 0x20}
    alert_rule_test:
      - {alertname: HotPlugPending, eval_time: 14m}
      - alertname: HotPlugPending
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: hotplug on bad has had work left undone for 15 minutes.
              description: "`hotplug status` there gives the reason and the cure."
      - alertname: HotUnplugDetected
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: bad has lost CPUs or memory.
              description: Run `hotplug status` there. Restore what was lost, or run `hotplug accept`.

  - name: trouble that lasts, but not trouble that passes
    interval: 1m
    input_series:
      - {series: 'hotplug_pending_containers{instance="bad"}', values: 3x30}
      - {series: 'hotplug_pending_containers{instance="fine"}', values: 0x10 40 0x20}
      - {series: 'hotplug_errors_total{instance="bad", source="pod-watch"}', values: 0+4x30}
      - {series: 'hotplug_errors_total{instance="fine", source="pod-watch"}', values: 0+4x5 20x25}
    alert_rule_test:
      - alertname: HotplugContainersStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "Containers on bad with stale OOM scores or swap limits: 3."
              description: "`hotplug plan` there names them."
      - alertname: HotplugErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad, source: pod-watch}
            exp_annotations:
              summary: hotplug on bad keeps failing at pod-watch.
              description: "`hotplug status` there shows the last errors."

  - name: a missing policy and a forgotten pause, but not short ones
    interval: 5m
    input_series:
      - {series: 'hotplug_hold_policy{instance="bad"}', values: 0x60}
      - {series: 'hotplug_hold_policy{instance="fine"}', values: 1 1 1 0 1x60}
      - {series: 'hotplug_hold_policy{instance="restarts"}', values: 0x60}
      - {series: 'hotplug_hot_add_ready{instance="bad"}', values: 0x60}
      - {series: 'hotplug_hot_add_ready{instance="fine"}', values: 1 1 1 0 1x60}
      - {series: 'hotplug_hot_add_ready{instance="restarts"}', values: 1x60}
      - {series: 'hotplug_paused{instance="bad"}', values: 1x60}
      - {series: 'hotplug_paused{instance="fine"}', values: 0x20 1x40}
    alert_rule_test:
      - alertname: HotplugPolicyMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: No hold policy is in force for bad.
              description: Its kubelet would undo a new size. Run `hotplug install --cluster` as a cluster admin.
      - alertname: HotplugPaused
        eval_time: 245m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: hotplug on bad has been paused for 4 hours.
              description: The Node no longer follows the machine. Remove its hotplug.internal/paused annotation.

  - name: pods that a restart would refuse
    interval: 1m
    input_series:
      - {series: 'hotplug_refused_pods{instance="bad"}', values: 2x10}
      - {series: 'hotplug_refused_pods{instance="fine"}', values: 0x3 1 1 0x5}
    alert_rule_test:
      - alertname: HotplugPodsDoNotFit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: "Running pods that a kubelet restart on bad would fail: 2."
              description: "`hotplug status` names them. Move them, or give the node its size back."

  - name: an autoscaler that stops deciding, beside its standby
    interval: 1m
    input_series:
      - {series: 'up{job="hotplug-autoscaler", instance="leader"}', values: 1x40}
      - {series: 'hotplug_autoscaler_last_pass_timestamp_seconds{instance="leader"}', values: 0+60x15 900x25}
      - {series: 'hotplug_autoscaler_last_pass_timestamp_seconds{instance="standby"}', values: 0x40}
    alert_rule_test:
      - {alertname: HotplugAutoscalerStalled, eval_time: 22m}
      - alertname: HotplugAutoscalerStalled
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The autoscaler has decided nothing for 10 minutes.
              description: No node grows for a waiting pod. Its log says whether it lacks the Lease or the API server.

  - name: pods that wait, at first in a busy cluster where they keep getting room
    interval: 1m
    input_series:
      - {series: 'hotplug_autoscaler_waiting_pods{room="coming"}', values: 2x40}
      - {series: 'hotplug_autoscaler_waiting_pods{room="none"}', values: 3x40}
      - {series: hotplug_autoscaler_pod_wait_seconds_count, values: 0+1x20 20x20}
    alert_rule_test:
      - {alertname: HotplugAutoscalerStalled, eval_time: 40m}
      - {alertname: HotplugPodsWaitForGrowth, eval_time: 25m}
      - {alertname: HotplugNoNodeCanGrow, eval_time: 25m}
      - alertname: HotplugPodsWaitForGrowth
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Pods have waited 10 minutes for nodes to grow, and none has got its room.
              description: "`kubectl describe pod` names each one's node, and `hotplug status NODE` shows its resize."
      - alertname: HotplugNoNodeCanGrow
        eval_time: 38m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "Waiting pods that no node can grow for: 3."
              description: "`kubectl describe pod` says why."

  - name: a bad day, on which a declined shrink is still no failure
    interval: 1m
    input_series:
      - {series: 'hotplug_autoscaler_resizes_total{direction="grow", result="refused"}', values: 0x5 0+1x15}
      - {series: 'hotplug_autoscaler_resizes_total{direction="shrink", result="refused"}', values: 0+1x20}
      - {series: 'hotplug_autoscaler_hypervisor_usable{hypervisor="bad"}', values: 0x20}
      - {series: 'hotplug_autoscaler_hypervisor_usable{hypervisor="fine"}', values: 1x5 0 0 1x20}
      - {series: hotplug_autoscaler_resizes_last_hour, values: 119x8 120x12}
      - {series: hotplug_autoscaler_max_resizes_per_hour, values: 120x20}
    alert_rule_test:
      - {alertname: HotplugResizesFail, eval_time: 7m}
      - {alertname: HotplugResizeLimitReached, eval_time: 8m}
      - alertname: HotplugResizesFail
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, direction: grow}
            exp_annotations:
              summary: The autoscaler keeps failing to grow nodes.
              description: "`kubectl get events -A --field-selector reason=AutoscaleFailed` gives the nodes and the causes."
      - alertname: HotplugHypervisorUnusable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, hypervisor: bad}
            exp_annotations:
              summary: The autoscaler cannot use the hypervisor bad.
              description: Its nodes neither grow nor give capacity back. `hotplug machines` asks it, and shows its answer.
      - alertname: HotplugResizeLimitReached
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The autoscaler has begun 120 resizes in an hour, which is its limit.
              description: For now nodes grow only for memory in use. Find what keeps changing the load, or raise --max-per-hour.

  - name: pools, whose reasons change while their trouble lasts, and a node at its maximum
    interval: 1m
    input_series:
      - {series: 'hotplug_autoscaler_node_cannot_grow{node="a", cause="limited by max-memory"}', values: 1x5}
      - {series: 'hotplug_autoscaler_pool_condition{pool="bad", type="Ready", reason="NoNodes"}', values: 0x8 stale}
      - {series: 'hotplug_autoscaler_pool_condition{pool="bad", type="Ready", reason="PoolsOverlap"}', values: _x9 0x30}
      - {series: 'hotplug_autoscaler_pool_condition{pool="bad", type="Provisioned", reason="SizeUnknown"}', values: 0x40}
      - {series: 'hotplug_autoscaler_pool_condition{pool="full", type="Ready", reason="AllNodesResizable"}', values: 1x40}
      - {series: 'hotplug_autoscaler_pool_condition{pool="full", type="LimitReached", reason="CPULimit"}', values: 1x40}
      - {series: 'hotplug_autoscaler_pool_condition{pool="full", type="Provisioned", reason="SpareRoomShort"}', values: 0x40}
    alert_rule_test:
      - {alertname: HotplugNodeCannotGrow, eval_time: 0m}
      - {alertname: HotplugPoolNotReady, eval_time: 14m}
      - {alertname: HotplugPoolAtLimit, eval_time: 14m}
      - {alertname: HotplugPoolUnderprovisioned, eval_time: 29m}
      - alertname: HotplugNodeCannotGrow
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, cause: limited by max-memory}
            exp_annotations:
              summary: "a needs more memory for its running pods, and cannot get it: limited by max-memory."
              description: If use keeps rising, the kubelet will evict pods. Remove that obstacle, or move a pod away.
      - alertname: HotplugPoolNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, pool: bad}
            exp_annotations:
              summary: The pool bad has not been Ready for 15 minutes.
              description: "`kubectl get resizepool bad -o wide` gives the reason and the cure."
      - alertname: HotplugPoolAtLimit
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, pool: full}
            exp_annotations:
              summary: The pool full has been at its limit for 15 minutes.
              description: Its nodes grow only by what others give up. `kubectl describe resizepool full` names the limit.
      - alertname: HotplugPoolUnderprovisioned
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: info, pool: full}
            exp_annotations:
              summary: Nodes of the pool full have lacked their minimum or their spare room for 30 minutes.
              description: "`kubectl describe resizepool full` says what holds them back."
