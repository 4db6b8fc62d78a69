{{- with .Values.autoscaler }}{{ if .enabled }}
{{- $name := printf "%s-autoscaler" (include "hotplug.fullname" $) }}
{{- $labels := include "hotplug.labels" (list $ "autoscaler") | fromYaml }}
{{- $selector := include "hotplug.selector" (list $ "autoscaler") }}
{{- $image := dict "repository" (default (printf "%s-autoscaler" $.Values.image.repository) .image.repository) "tag" (default $.Values.image.tag .image.tag) "digest" .image.digest }}
{{- $cure := "autoscaler.hypervisorsSecret is required. Make a Secret with the key hypervisors.yaml, and give its name." }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ .replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  # With no surge, an upgrade needs neither a spare pod slot nor, on the host's network, a spare port.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  template:
    metadata:
      labels: {{- toYaml (merge (dict) $labels $.Values.podLabels) | nindent 8 }}
      {{- with $.Values.podAnnotations }}{{ toYaml (dict "annotations" .) | nindent 6 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      hostNetwork: {{ .hostNetwork }}
      enableServiceLinks: false
      securityContext: {fsGroup: 65532}
      {{- range $field, $value := pick . "priorityClassName" "nodeSelector" }}
      {{- with $value }}{{ toYaml (dict $field .) | nindent 6 }}{{ end }}
      {{- end }}
      tolerations:
        # A node under pressure is the one that needs it.
        {{- range list "memory" "disk" "pid" }}
        - {key: node.kubernetes.io/{{ . }}-pressure, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- with .tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $.Values.imagePullSecrets }}{{ toYaml (dict "imagePullSecrets" .) | nindent 6 }}{{ end }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $selector | nindent 20 }}
      containers:
        - name: autoscaler
          image: {{ include "hotplug.image" (dict "Values" (dict "image" $image) "Chart" $.Chart) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - autoscale
            - --hypervisors=/etc/hotplug/hypervisors.yaml
            - --metrics-address=[$(POD_IP)]:{{ .metricsPort }}
            {{- range $key, $value := pick . "shrinkAfter" "targetMemoryUtilization" "headroom" "hostReserve" "maxConcurrent" "maxPerHour" }}
            - {{ printf "--%s=%s" (kebabcase $key) (toJson $value | trimAll "\"") | quote }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # Not an emptyDir, at which `kubectl drain` would stop.
            - {name: TMPDIR, value: /dev/shm}
            {{- with concat $.Values.env .env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: metrics, containerPort: {{ .metricsPort }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 20
          resources: {{- toYaml .resources | nindent 12 }}
          securityContext: {{- include "hotplug.unprivileged" $ | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: hypervisors, mountPath: /etc/hotplug, readOnly: true}
      volumes:
        # Executable, as it may hold the `command` driver's program.
        - {name: hypervisors, secret: {secretName: {{ required $cure .hypervisorsSecret | quote }}, defaultMode: 0550}}
{{- with $.Values.metrics.podMonitor }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml (merge (dict) $labels .labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: hotplug-autoscaler}
{{- end }}{{ end }}
{{- end }}{{ end }}
