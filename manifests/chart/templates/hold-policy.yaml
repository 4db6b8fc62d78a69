{{- /* Not the name that `hotplug install --cluster` gives it, so that each can be removed without the other. */ -}}
{{- $name := printf "%s-chart-hold" (include "hotplug.fullname" .) -}}
{{- with $version := include "hotplug.policyVersion" . }}
{{- include "hotplug.checkHelm" $ }}
{{- range splitList "\n---\n" ($.Files.Get "files/policy.yaml") }}
{{- $object := fromYaml . }}
{{- $_ := set $object "apiVersion" (printf "admissionregistration.k8s.io/%s" $version) }}
{{- $_ = set $object "metadata" (dict "name" $name "labels" (include "hotplug.labels" (list $ "daemon") | fromYaml)) }}
{{- if $object.spec.policyName }}{{ $_ = set $object.spec "policyName" $name }}{{ end }}
---
{{ toYaml $object }}
{{- end }}
{{- else }}
{{- /* An upgrade that dropped the policy would drop every hold, with none of an uninstall's checks. */ -}}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- $api := printf "admissionregistration.k8s.io/%s" . }}
{{- if and ($.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" $api)) (lookup $api "MutatingAdmissionPolicy" "" $name) (not (lookup $api "MutatingAdmissionPolicy" "" "hotplug-hold")) }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if hasKey (default dict .metadata.annotations) "hotplug.internal/target" }}
{{- fail (printf "without the hold policy, %s would fall back to its kubelet's size. Keep policy.apiVersion, or first run `kubectl hotplug install --cluster`." .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
