{{- $name := printf "%s-daemon" (include "hotplug.fullname" .) -}}
{{- $info := list "machineID" "systemUUID" "bootID" "kernelVersion" "osImage" "containerRuntimeVersion" "kubeletVersion" "kubeProxyVersion" "operatingSystem" "architecture" "runningInUserNamespace" -}}
{{- $status := list "phase" "addresses" "daemonEndpoints" "images" "volumesInUse" "volumesAttached" "config" "runtimeHandlers" "features" "declaredFeatures" -}}
{{- $frozen := dict "metadata" (list "labels" "finalizers" "ownerReferences") "spec" (list "podCIDR" "podCIDRs" "providerID" "externalID" "configSource" "podPreemptionPolicy") "status" $status "status.nodeInfo" $info -}}
# RBAC can only let the daemon patch every Node. This narrows that to its own, and to hotplug's fields there.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "hotplug.labels" (list . "daemon") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: is-the-daemon
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    {{- range $age, $object := dict "new" "object" "old" "oldObject" }}
    - name: {{ $age }}Annotations
      expression: "{{ $object }}.metadata.?annotations.orValue({})"
    - name: {{ $age }}Taints
      expression: >-
        {{ $object }}.spec.?taints.orValue([]).filter(taint,
          taint.key != 'hotplug.internal/resizing' || taint.effect != 'NoSchedule')
    - name: {{ $age }}Conditions
      expression: >-
        {{ $object }}.status.?conditions.orValue([]).filter(condition,
          !(condition.type in ['HotPlugPending', 'HotUnplugDetected']))
    {{- end }}
  validations:
    # Only a pod's own token names a node. One from a Secret has no such claim, and is denied.
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: hotplug may change only the Node that its pod runs on
      reason: Forbidden
    # An uninstall removes what hotplug's other programs have left, but never an operator's settings.
    - expression: >-
        variables.newAnnotations.all(key,
          variables.oldAnnotations[?key] == variables.newAnnotations[?key] ||
          key.matches('^hotplug[.]internal/(boot-id|stale|target|swap|state|fence|request|plan|usage)$')) &&
        variables.oldAnnotations.all(key, key in variables.newAnnotations ||
          key.startsWith('hotplug.internal/') && !key.matches('/(paused|(min|max)-(cpus|memory))$'))
      message: hotplug may change only its own annotations
      reason: Forbidden
    {{- range $what := list "Taints" "Conditions" }}
    - expression: >-
        variables.new{{ $what }}.all(each, each in variables.old{{ $what }}) &&
        variables.old{{ $what }}.all(each, each in variables.new{{ $what }})
      message: hotplug may change only its own {{ lower $what }}
      reason: Forbidden
    {{- end }}
    # dyn(), as not every version knows every field.
    {{- range $part, $fields := $frozen }}
    {{- range $fields }}
    - expression: dyn(object.{{ $part }}).?{{ . }} == dyn(oldObject.{{ $part }}).?{{ . }}
      message: hotplug may not change {{ $part }}.{{ . }}
      reason: Forbidden
    {{- end }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "hotplug.labels" (list . "daemon") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
