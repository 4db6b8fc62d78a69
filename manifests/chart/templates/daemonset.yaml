{{- $name := include "hotplug.fullname" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hotplug.labels" (list . "daemon") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "hotplug.selector" (list . "daemon") | nindent 6 }}
  updateStrategy:
    type: {{ .Values.updateStrategy.type }}
    {{- if eq .Values.updateStrategy.type "RollingUpdate" }}
    rollingUpdate: {{- toYaml .Values.updateStrategy.rollingUpdate | nindent 6 }}
    {{- end }}
  template:
    metadata:
      labels: {{- toYaml (merge (include "hotplug.labels" (list . "daemon") | fromYaml) .Values.podLabels) | nindent 8 }}
      annotations:
        checksum/settings: {{ toYaml .Values.settings | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}-daemon
      hostPID: true
      hostNetwork: {{ .Values.hostNetwork }}
      enableServiceLinks: false
      # Long enough to lift a fence, and at an uninstall to see one more through.
      terminationGracePeriodSeconds: 120
      {{- range $field := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- with index $.Values $field }}{{ toYaml (dict $field .) | nindent 6 }}{{ end }}
      {{- end }}
      initContainers:
        # It does nothing. The witness volume shows the Node's allocatable for a container that has no limits.
        - name: witness
          image: {{ include "hotplug.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # Not Python: it runs before the daemon has raised the pod's CPU weight.
          command: [/bin/sh, -c, ":"]
          # Zero counts as no limit, and keeps a LimitRange from filling one in.
          resources: {limits: {cpu: "0", memory: "0"}}
          securityContext: {{- include "hotplug.unprivileged" . | nindent 12 }}
      containers:
        - name: hotplug
          image: {{ include "hotplug.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HOTPLUG_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOTPLUG_POD, value: $(POD_NAMESPACE)/$(POD_NAME)}
            - {name: HOTPLUG_WITNESS, value: /witness}
            - {name: HOTPLUG_METRICS_ADDRESS, value: "[$(POD_IP)]:{{ .Values.metrics.port }}"}
            - {name: HOTPLUG_SYSROOT, value: /host}
            - {name: HOTPLUG_CONFIG, value: /etc/hotplug/config.yaml}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 20
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # No lesser setting gives the host's cgroup namespace and a writable /sys.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # All of it, as each distribution keeps its kubelet's files and sockets somewhere else.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: settings, mountPath: /etc/hotplug, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            - {name: witness, mountPath: /witness, readOnly: true}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: settings, configMap: {name: {{ $name }}}}
        - {name: scratch, emptyDir: {}}
        # The kubelet fills it from its own copy of the Node, and so proves that it has seen a raise.
        - name: witness
          downwardAPI:
            items:
              - {path: namespace, fieldRef: {fieldPath: metadata.namespace}}
              - {path: name, fieldRef: {fieldPath: metadata.name}}
              - {path: poke, fieldRef: {fieldPath: "metadata.annotations['hotplug.internal/poke']"}}
              - {path: cpu, resourceFieldRef: {containerName: witness, resource: limits.cpu, divisor: 1m}}
              - {path: memory, resourceFieldRef: {containerName: witness, resource: limits.memory, divisor: "1"}}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
