{{- define "legation.selector" -}}
app.kubernetes.io/name: legation
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "legation.labels" -}}
{{ include "legation.selector" . }}
app.kubernetes.io/component: operator
app.kubernetes.io/part-of: legation
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* For what must outlast an uninstall, which Flux also does to retry an install. */}}
{{- define "legation.kept" -}}
labels:
  {{- include "legation.labels" . | nindent 2 }}
annotations:
  helm.sh/resource-policy: keep
{{- end }}

{{/* A Service's name is stricter than a release's: no dots, and a letter first. */}}
{{- define "legation.service" -}}
{{ regexReplaceAll "^([0-9])" (.Release.Name | replace "." "-") "x${1}" }}
{{- end }}

{{- define "legation.image" -}}
{{- $image := .Values.image -}}
{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{/* Takes the root and `runner` or `kubernetes`. */}}
{{- define "legation.hostImage" -}}
{{- $root := first . -}}
{{- $usual := printf "%s-%s:%s" $root.Values.image.repository (last .) ($root.Values.image.tag | default $root.Chart.AppVersion) -}}
{{ get $root.Values.hosts.images (last .) | default $usual }}
{{- end }}

{{- define "legation.workerNamespace" -}}
{{ .Values.worker.namespace | default (printf "%s-worker" (include "legation.service" .)) }}
{{- end }}

{{- define "legation.job" -}}
{{ .Values.metrics.job | default (printf "%s/%s" .Release.Namespace .Release.Name) }}
{{- end }}

{{/* Takes the root and more labels, which cannot displace the chart's own. */}}
{{- define "legation.labelsWith" -}}
{{ merge (include "legation.labels" (first .) | fromYaml) (last .) | toJson }}
{{- end }}

{{/* Takes a user's node selector. */}}
{{- define "legation.nodeSelector" -}}
{{ merge (dict "kubernetes.io/os" "linux") (. | default dict) | toJson }}
{{- end }}

{{- define "legation.webhookHost" -}}
{{- if .Values.webhook.url -}}
{{ (urlParse .Values.webhook.url).hostname }}
{{- else -}}
{{ include "legation.service" . }}.{{ .Release.Namespace }}.svc
{{- end }}
{{- end }}

{{/* Takes `namespaced`, `cluster` or `all`. */}}
{{- define "legation.kinds" -}}
{{- $namespaced := "targets, targetreports, targetinspections, registries, componentversions, releases, profiles, releasebindings, referencegrants, agenthosts, changewindows, agentroutes, agentruns, agentrunschedules, clusterchanges, workloadidentities" -}}
{{- $cluster := "agenthostclasses, agentreleases, agenttrusts" -}}
{{ get (dict "namespaced" $namespaced "cluster" $cluster "all" (printf "%s, %s" $namespaced $cluster)) . }}
{{- end }}

{{/* Takes the root and a path of the webhook's server. */}}
{{- define "legation.clientConfig" -}}
{{- $root := first . -}}
clientConfig:
  {{- if $root.Values.webhook.url }}
  url: {{ printf "%s/%s" (trimSuffix "/" $root.Values.webhook.url) (last .) | quote }}
  {{- else }}
  service:
    name: {{ include "legation.service" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
    path: /{{ last . }}
  {{- end }}
{{- end }}

{{/*
CEL: whether the free-form field of this name needs its size, keys and characters checked. CEL cannot walk one, but a small
flat map of plain text is certain to pass, and such an object can then be written while the operator is down.
*/}}
{{- define "legation.mayBeLarge" -}}
{{- $field := printf "object.spec.%s" . -}}
(has(object.spec) && has({{ $field }}) && !(size({{ $field }}) <= 16 && {{ $field }}.all(k, k != '<<' &&
dyn(type({{ $field }}[k])) in [dyn(string), dyn(bool), dyn(int), dyn(double)] &&
(k + string({{ $field }}[k])).matches('^[ -~]{0,512}$'))))
{{- end }}
