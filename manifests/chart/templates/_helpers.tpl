{{- define "hotplug.name" -}}
{{- default .Chart.Name .Values.nameOverride | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/* Short enough for any suffix, and for a pod's name to keep the DaemonSet's whole. */}}
{{- define "hotplug.fullname" -}}
{{- $name := include "hotplug.name" . -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- default $joined .Values.fullnameOverride | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/* Both of these take a list: the root, and a component's name. */}}
{{- define "hotplug.selector" -}}
{{- $root := index . 0 -}}
app.kubernetes.io/name: {{ include "hotplug.name" $root | quote }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{- define "hotplug.labels" -}}
{{- $root := index . 0 -}}
{{ include "hotplug.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end -}}

{{- define "hotplug.image" -}}
{{- $cure := "image.repository is required, as hotplug is in no public registry. Build the image with `nox -s image`, push it to a registry of yours, and give --set image.repository=REGISTRY/hotplug." -}}
{{- $repository := required $cure .Values.image.repository -}}
{{- if regexMatch "[:@]" (base $repository) -}}
{{- fail "image.repository ends in a tag or a digest. Give that as image.tag or image.digest." -}}
{{- end -}}
{{- if .Values.image.digest -}}
{{- printf "%s@%s" $repository .Values.image.digest -}}
{{- else -}}
{{- printf "%s:%s" $repository (default .Chart.AppVersion .Values.image.tag | toJson | trimAll "\"") -}}
{{- end -}}
{{- end -}}

{{/* The version in which to write the hold policy. Empty for none. */}}
{{- define "hotplug.policyVersion" -}}
{{- $served := .Capabilities.APIVersions -}}
{{- $version := .Values.policy.apiVersion -}}
{{- if eq $version "auto" -}}
  {{- $version = "none" -}}
  {{- /* Without a cluster, Helm knows no kinds at all. */ -}}
  {{- if and (not ($served.Has "v1/Node")) (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) -}}
    {{- $version = "v1" -}}
  {{- end -}}
  {{- range list "v1alpha1" "v1beta1" "v1" -}}
    {{- if $served.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) -}}
      {{- $version = . -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if ne $version "none" }}{{ $version }}{{ end -}}
{{- end -}}

{{/* For a container that needs nothing of the host. */}}
{{- define "hotplug.unprivileged" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{/* When an object's API version changes, these releases of Helm apply it and then delete it as the old one. */}}
{{- define "hotplug.checkHelm" -}}
{{- $helm := .Capabilities.HelmVersion.Version -}}
{{- if and .Release.IsUpgrade (regexMatch "^v?4[.](0[.][0-9]+|1[.]0)($|[^0-9])" $helm) -}}
{{- fail (printf "Helm %s can delete the hold policy in an upgrade, and every held Node would fall back to its kubelet's size. Use Helm 4.1.1 or later, or Helm 3." $helm) -}}
{{- end -}}
{{- end -}}

{{/* Who has installed the definition of ResizePool, if it exists and is not this release's. */}}
{{- define "hotplug.foreignDefinition" -}}
{{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "resizepools.hotplug.internal" -}}
  {{- $marks := default dict .metadata.annotations -}}
  {{- $name := get $marks "meta.helm.sh/release-name" -}}
  {{- $namespace := get $marks "meta.helm.sh/release-namespace" -}}
  {{- if not $name -}}
    without Helm
  {{- else if or (ne $name $.Release.Name) (ne $namespace $.Release.Namespace) -}}
    by the release {{ $namespace }}/{{ $name }}
  {{- end -}}
{{- end -}}
{{- end -}}
