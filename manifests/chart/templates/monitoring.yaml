{{- $name := include "hotplug.fullname" . -}}
{{- $labels := include "hotplug.labels" (list . "daemon") | fromYaml -}}
{{- with .Values.metrics.podMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml (merge (dict) $labels .labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "hotplug.selector" (list $ "daemon") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      # The alerts and the dashboard expect this job, and name each node by `instance`.
      relabelings:
        - {action: replace, targetLabel: job, replacement: hotplug}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}{{ end }}
{{- with .Values.metrics.alerts }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml (merge (dict) $labels .labels) | nindent 4 }}
{{- $logs := printf "`kubectl logs -n %s` of its pod" $.Release.Namespace }}
{{- $rules := regexReplaceAllLiteral "`(systemctl status|journalctl -u) hotplug`" ($.Files.Get "files/alerts.yaml") $logs }}
spec: {{- toYaml (fromYaml (replace "`hotplug install --cluster`" "`helm upgrade`" $rules)) | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.metrics.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml (merge (dict) $labels .labels) | nindent 4 }}
data:
  hotplug.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}{{ end }}
