{{- $ours := dict "kubeconfig" "the pod uses its service account" "context" "the pod uses its service account" "node_name" "each pod is told its own" "pod" "each pod is told its own" "witness" "each pod is told its own" "metrics_address" "set metrics.port instead" }}
{{- range $name, $why := $ours }}
{{- if hasKey $.Values.settings $name }}
{{- fail (printf "settings.%s cannot be set in the chart: %s. Remove it." $name $why) }}
{{- end }}
{{- end }}
{{- if and (eq (toString .Values.settings.on_unplug) "evict") (not .Values.rbac.eviction) }}
{{- fail "settings.on_unplug is evict, but the daemon has no right to evict. Set rbac.eviction=true, or choose cordon." }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hotplug.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hotplug.labels" (list . "daemon") | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml (merge (dict "version" 1) .Values.settings) | nindent 4 }}
