{{- $account := printf "%s-daemon" (include "hotplug.fullname" .) -}}
{{- $name := printf "%s-witness" (include "hotplug.fullname" .) -}}
{{- $labels := include "hotplug.labels" (list . "daemon") | nindent 4 -}}
# The daemon changes one annotation of its own pod, which makes the kubelet rewrite the pod's witness volume.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
rules:
  # Unlike a patch of the pod itself, this cannot change an image. The policy below confines the rest.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: is-the-daemon
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  variables:
    - {name: new, expression: "object.metadata.?annotations.orValue({})"}
    - {name: old, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    # Only a pod's own token names a pod. One from a Secret has no such claim, and is denied.
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].orValue([]) == [oldObject.metadata.uid]
      message: hotplug may change only its own pod
      reason: Forbidden
    - expression: >-
        variables.new.all(key, key == 'hotplug.internal/poke' || variables.old[?key] == variables.new[?key]) &&
        variables.old.all(key, key in variables.new) &&
        variables.new[?'hotplug.internal/poke'].orValue('').size() <= 64
      message: hotplug may change only the annotation hotplug.internal/poke
      reason: Forbidden
    {{- range list "labels" "finalizers" "ownerReferences" "generateName" }}
    - expression: object.metadata.?{{ . }} == oldObject.metadata.?{{ . }}
      message: hotplug may not change metadata.{{ . }}
      reason: Forbidden
    {{- end }}
    # The API server itself keeps the spec out of this write.
    - expression: object.status == oldObject.status
      message: hotplug may not change the status
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
