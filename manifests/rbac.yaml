# For those who will not lend hotplug the kubelet's credentials. Make a kubeconfig for this account and
# name it in the `kubeconfig` setting. RBAC cannot confine an account to its own Node as the kubelet's
# is confined, so one stolen copy could patch every Node.
apiVersion: v1
kind: ServiceAccount
metadata: {name: hotplug, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hotplug}
rules:
  # Learn the kubelet's figures, and see the annotations. Patch is for the fence, requests and `on_unplug: cordon`.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  # Capacity, the hold's annotations and the two conditions, in one write.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # Requests and QoS classes, from which OOM scores and swap limits follow.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  # Resizes, shrinks, evictions and failures.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Only for `on_unplug: evict` and `shrink prepare --evict`.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # So that a shrink evicts none of several pods whose one budget would stop it half-way.
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hotplug}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hotplug}
subjects:
  - {kind: ServiceAccount, name: hotplug, namespace: kube-system}
