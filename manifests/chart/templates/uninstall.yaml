{{- $hook := .Values.uninstall.hook -}}
{{- /* `lookup` finds nothing under `helm template`. */ -}}
{{- if or (eq $hook "always") (and (eq $hook "auto") (lookup "v1" "Namespace" "" "kube-system")) -}}
{{- $daemonset := include "hotplug.fullname" . -}}
{{- $name := printf "%s-uninstall" $daemonset -}}
{{- $namespace := .Release.Namespace -}}
{{- $labels := include "hotplug.labels" (list . "uninstall") -}}
{{- $account := list (dict "kind" "ServiceAccount" "name" $name "namespace" $namespace) | toJson -}}
{{- /* These rights exist only while the Job runs. A failed Job stays, for its log. */ -}}
{{- $rights := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" | toJson -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ $rights }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ $rights }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $daemonset }}], verbs: [get, delete]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $daemonset }}-autoscaler], verbs: [get, delete]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingadmissionpolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ $rights }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ $account }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 0
  # So that it cannot start, unattended, after Helm has given up on it.
  activeDeadlineSeconds: {{ .Values.uninstall.deadlineSeconds | int }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      hostNetwork: {{ .Values.hostNetwork }}
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      # A node that hotplug has closed will do. One that is down or under pressure will not.
      tolerations:
        - {key: hotplug.internal/resizing, operator: Exists}
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        {{- range .Values.tolerations }}{{ if .key }}
        - {{ toJson . }}
        {{- end }}{{ end }}
      containers:
        - name: uninstall
          image: {{ include "hotplug.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - uninstall
            - --daemonset={{ $namespace }}/{{ $daemonset }}
            {{- if eq .Values.uninstall.whenPodsDoNotFit "warn" }}
            - --allow-unfit
            {{- end }}
          env: {{ toJson .Values.env }}
          securityContext: {{- include "hotplug.unprivileged" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
{{- end }}
