{{- /* Not the name that `hotplug install --cluster` gives it, so that each can be removed without the other. */ -}}
{{- $name := printf "%s-chart-hold" (include "hotplug.fullname" .) -}}
{{- with $version := include "hotplug.policyVersion" . }}
{{- range splitList "\n---\n" ($.Files.Get "files/policy.yaml") }}
{{- $object := fromYaml . }}
{{- $_ := set $object "apiVersion" (printf "admissionregistration.k8s.io/%s" $version) }}
{{- $_ = set $object "metadata" (dict "name" $name "labels" (include "hotplug.labels" (list $ "daemon") | fromYaml)) }}
{{- if $object.spec.policyName }}{{ $_ = set $object.spec "policyName" $name }}{{ end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
