{{- /* Not in crds/, which Helm never upgrades. It outlasts an uninstall, as every pool would go with it. */ -}}
{{- $labels := include "hotplug.labels" (list . "autoscaler") | fromYaml -}}
{{- if not (include "hotplug.foreignDefinition" .) }}
{{- $definition := .Files.Get "files/resizepool-crd.yaml" | fromYaml }}
{{- $_ := set $definition.metadata "labels" $labels }}
{{- $_ = set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false") }}
---
{{ toYaml $definition }}
{{- end }}

{{- /*
Helm refuses a release that holds a kind which the cluster does not serve yet. So in the one revision that brings
the definition, hooks make the pools, and mark them for the next upgrade to adopt. Helm removes nothing that a
hook has made. A hook of the same name does, if it is deleted as soon as it has run.
*/ -}}
{{- $pools := default dict .Values.pools }}
{{- $served := .Capabilities.APIVersions.Has "hotplug.internal/v1alpha1/ResizePool" }}
{{- $byHook := and (not $served) (lookup "v1" "Namespace" "" "kube-system") }}
{{- $owner := dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace }}
{{- $removals := dict }}
{{- range $name, $spec := $pools }}
{{- $metadata := dict "name" $name "labels" $labels }}
{{- if $byHook }}
{{- $_ := set $metadata "annotations" (merge (dict "helm.sh/hook" "post-install,post-upgrade,post-rollback") $owner) }}
{{- $_ = set $removals $name "post-delete" }}
{{- end }}
---
{{ toYaml (dict "apiVersion" "hotplug.internal/v1alpha1" "kind" "ResizePool" "metadata" $metadata "spec" $spec) }}
{{- end }}

{{- /* Nor can it tell which fields have left such a pool, so one that has changed is made anew. */ -}}
{{- if and $served .Release.IsUpgrade }}
{{- range (lookup "hotplug.internal/v1alpha1" "ResizePool" "" "").items }}
{{- $marks := default dict .metadata.annotations }}
{{- if and (hasKey $marks "helm.sh/hook") (deepEqual (pick $marks "meta.helm.sh/release-name" "meta.helm.sh/release-namespace") $owner) (ne (toJson .spec) (toJson (get $pools .metadata.name))) }}
{{- $_ := set $removals .metadata.name "pre-upgrade" }}
{{- end }}
{{- end }}
{{- end }}
{{- range $name, $hook := $removals }}
---
apiVersion: hotplug.internal/v1alpha1
kind: ResizePool
metadata:
  name: {{ $name | quote }}
  annotations:
    helm.sh/hook: {{ $hook }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  nodeSelector: {matchLabels: {hotplug.internal/no-node: "true"}}
  cpus: {max: 1}
{{- end }}
