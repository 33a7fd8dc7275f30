{{- /*
The template of the last wrapper of a Release that is left running. It suspends the HelmRelease that an earlier wrapper
made, so that Flux uninstalls nothing when this chart goes. Its spec stays, in case the Release is bound again.
*/}}
{{- $wanted := .Files.Get "objects/0.json" | fromJson }}
{{- with lookup $wanted.apiVersion $wanted.kind .Release.Namespace $wanted.metadata.name }}
  {{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" .) $.Release.Name }}
{{ set $wanted "spec" (set .spec "suspend" true) | toJson }}
  {{- end }}
{{- end }}
