# Optional. With it, a hotplug that has the kubelet's credentials evicts none of several pods whose one
# disruption budget would stop a shrink half-way. It lets every kubelet list those budgets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hotplug-budgets}
rules:
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hotplug-budgets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hotplug-budgets}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
