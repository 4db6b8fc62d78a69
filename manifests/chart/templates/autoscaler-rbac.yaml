{{- if .Values.autoscaler.enabled }}
{{- $name := printf "%s-autoscaler" (include "hotplug.fullname" .) }}
{{- $labels := include "hotplug.labels" (list . "autoscaler") | nindent 4 }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels }}
rules:
  # What the scheduler reads to place a pod.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  # It reports on a pool, and can never change one.
  - {apiGroups: [hotplug.internal], resources: [resizepools], verbs: [list, watch]}
  - {apiGroups: [hotplug.internal], resources: [resizepools/status], verbs: [patch]}
  # The admission policy below confines this to three annotations.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # A pod's Events live in its own namespace.
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
# The Lease is in kube-system whatever the release's namespace, so that a run from a laptop finds it too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{- $labels }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [hotplug-autoscaler], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: kube-system
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: is-the-autoscaler
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - {name: new, expression: "object.metadata.?annotations.orValue({})"}
    - {name: old, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    - expression: >-
        [variables.new, variables.old].all(annotations, annotations.all(key,
          variables.old[?key] == variables.new[?key] || key.matches('^hotplug[.]internal/(autoscaler|resize|request)$')))
      message: the autoscaler may change only its own annotations
      reason: Forbidden
    {{- range list "status" "metadata.?labels" "metadata.?finalizers" "metadata.?ownerReferences" }}
    - expression: object.{{ . }} == oldObject.{{ . }}
      message: the autoscaler may not change {{ replace "?" "" . }}
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
