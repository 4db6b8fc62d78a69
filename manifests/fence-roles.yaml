# Never apply these roles without fence-policy.yaml in force: alone, they let every kubelet patch every Node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hotplug-fence}
rules:
  # To set and lift the taint. The admission policy hotplug-fence allows nothing else.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hotplug-fence}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hotplug-fence}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "hotplug:fence"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hotplug-become-fence}
rules:
  # NodeRestriction refuses a change of taints to every user that is a node, whatever its roles are.
  - {apiGroups: [""], resources: [users], resourceNames: ["hotplug:fence"], verbs: [impersonate]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hotplug-become-fence}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hotplug-become-fence}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
