image:
  # Required: where you pushed the archive that `nox -s image` builds. docs/how-to/chart.md says how.
  repository: ""
  # The chart's version, if empty.
  tag: ""
  # In place of the tag: sha256:...
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The daemon's config.yaml; see docs/reference/settings.md. A change rolls the pods. Most machines need:
#   settings: {online_cpus: true, online_memory: true}
settings: {}

policy:
  # The hold policy's version: auto, v1, v1beta1, v1alpha1 or none. `auto` asks the cluster. Where
  # `helm template` has none to ask, it gives v1 for Kubernetes 1.36 and later, and otherwise none.
  apiVersion: auto

rbac:
  # Let the daemon evict pods, for `shrink prepare --evict` and `on_unplug: evict`. No policy can confine
  # that right to the daemon's own node.
  eviction: false

metrics:
  port: 9953
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# Grows nodes for waiting pods, and gives idle capacity back; see docs/how-to/autoscaling.md.
autoscaler:
  enabled: false
  # Required: a Secret with the key hypervisors.yaml, and one more key for each file that this names.
  hypervisorsSecret: ""
  # Its image has the hypervisors' libraries. By default it is image.repository with -autoscaler added.
  image: {repository: "", tag: "", digest: ""}
  # Or never.
  shrinkAfter: 10m
  # Percent. A node grows to keep its memory in use under this. With 0, use grows nothing.
  targetMemoryUtilization: 75
  # Percent, above the peak of requests.
  headroom: 20
  hostReserve: 2Gi
  maxConcurrent: 10
  # By default maxPerHour is 12 for each annotated node, and at least 120.
  # maxPerHour: 120
  replicas: 2
  metricsPort: 9954
  hostNetwork: false
  nodeSelector: {kubernetes.io/os: linux}
  # Beside the taints for memory, disk and PID pressure, which it always tolerates.
  tolerations: []
  priorityClassName: system-cluster-critical
  resources:
    # It must start on a full cluster, and any request could have a running pod preempted there.
    requests: {cpu: "0", memory: "0"}
    limits: {memory: 768Mi}
  # Beside `env` below, such as a secret that hypervisors.yaml names by its variable.
  env: []

# ResizePools by name, each with its spec; see docs/how-to/pools.md. You can also `kubectl apply` your own.
#   pools:
#     workers: {nodeSelector: {matchLabels: {pool: workers}}, cpus: {max: 16}, memory: {max: 64Gi}}
pools: {}

uninstall:
  # The Job by which `helm uninstall` releases the Nodes: auto, always or never. `auto` leaves it out of
  # `helm template`, whose output would run it at once. With Argo CD 3.3 or later, set `always`.
  hook: auto
  # If running pods would not fit the size that a Node falls back to: refuse or warn.
  whenPodsDoNotFit: refuse
  # Keep it under Helm's --timeout, which is five minutes. Raise both for thousands of nodes.
  deadlineSeconds: 280

nodeSelector: {kubernetes.io/os: linux}
affinity: {}
# It must run on a node that is cordoned, fenced or under pressure.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
resources:
  # At this priority, any request could have a running pod preempted on a full node. With none, the daemon
  # raises its own CPU weight, and the autoscaler's; see docs/how-to/chart.md.
  requests: {cpu: "0", memory: "0"}
  limits: {memory: 256Mi}
# With it, the daemon needs no pod network. It still reaches the API server by a Service, and so needs
# kube-proxy or its replacement, unless `env` gives KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT.
hostNetwork: true
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 10%}

podLabels: {}
podAnnotations: {}
# For every container, such as HTTPS_PROXY or KUBERNETES_SERVICE_HOST.
env: []
extraVolumes: []
extraVolumeMounts: []

nameOverride: ""
fullnameOverride: ""
