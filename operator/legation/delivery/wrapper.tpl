{{- /*
The template of every wrapper chart. It includes the files in objects/ and encrypted/, after checking on the cluster
that they take nothing from anybody else. Helm's own check goes by a release's name and namespace, so it passes for a
second release that has the same ones.
*/}}
{{- $home := .Release.Namespace }}
{{- $file := "objects/1.json" }}
{{- $wanted := .Files.Get $file | fromJson }}
{{- $name := $wanted.spec.releaseName }}
{{- $namespace := $wanted.spec.targetNamespace | default $home }}
{{- $adopts := not $wanted.spec.install.disableTakeOwnership }}
{{- $handOver := "Suspend and then delete it, which leaves its application running, and set the Release's helm.takeOwnership" }}

{{- $key := .Values.deliveryKey | default "" | toString }}
{{- $texts := dict }}
{{- range $path, $_ := .Files.Glob "objects/*" }}
  {{- $_ := set $texts $path ($.Files.Get $path) }}
{{- end }}
{{- range $path, $_ := .Files.Glob "encrypted/*" }}
  {{- if ne (sha256sum $key) ($.Files.Get "fingerprint") }}
    {{- $fault := ternary "is missing" "is not the one that the hub has" (empty $key) }}
    {{- fail (printf "The delivery key, in Secret %s/legation.delivery-key, %s. Apply the output of `legation target join --key-only` to this cluster" $home $fault) }}
  {{- end }}
  {{- $_ := set $texts $path ($.Files.Get $path | decryptAES (b64dec $key)) }}
{{- end }}

{{- /* What this chart holds may be taken over only from a wrapper. */}}
{{- range $texts }}
  {{- $object := fromJson . }}
  {{- with lookup $object.apiVersion $object.kind $home $object.metadata.name }}
    {{- if not (dig "metadata" "annotations" "meta.helm.sh/release-name" "" . | hasSuffix ".wrapper") }}
      {{- $remedy := ternary $handOver "Delete it, or rename the Release" (eq .kind "HelmRelease") }}
      {{- fail (printf "%s %s/%s exists and is not Legation's. %s" .kind $home .metadata.name $remedy) }}
    {{- end }}
    {{- if .metadata.deletionTimestamp }}
      {{- fail (printf "%s %s/%s is still being deleted. It is made again once it has gone" .kind $home .metadata.name) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Flux uninstalls a release whose storage namespace changes, so an installed one keeps its own. */}}
{{- $own := lookup $wanted.apiVersion $wanted.kind $home $wanted.metadata.name }}
{{- $ownStorage := ternary (dig "spec" "storageNamespace" $home $own) "" (not (empty $own)) }}
{{- $stays := and $own (eq (dig "spec" "targetNamespace" $home $own) $namespace) (eq (dig "spec" "releaseName" $name $own) $name) }}
{{- $storage := ternary $ownStorage $home (not (empty $stays)) }}

{{- if not (and $stays (dig "status" "history" list $own)) }}
  {{- range (lookup $wanted.apiVersion $wanted.kind "" "").items }}
    {{- $isOwn := and (eq .metadata.namespace $home) (eq .metadata.name $wanted.metadata.name) }}
    {{- $called := .spec.releaseName | default (list .spec.targetNamespace .metadata.name | compact | join "-") }}
    {{- $sameObjects := eq (.spec.targetNamespace | default .metadata.namespace) $namespace }}
    {{- $sameRecords := eq (.spec.storageNamespace | default .metadata.namespace) $home }}
    {{- if and (not $isOwn) (not .spec.kubeConfig) (eq $called $name) (or $sameObjects $sameRecords) }}
      {{- fail (printf "HelmRelease %s/%s manages a Helm release named %s. %s" .metadata.namespace .metadata.name $name $handOver) }}
    {{- end }}
  {{- end }}

  {{- /* Helm keeps a Secret for each revision of a release. The target namespace comes last, and so it wins. */}}
  {{- range $place := without (list $home $namespace | uniq) $ownStorage }}
    {{- $last := dict "version" "0" "status" "uninstalled" }}
    {{- range (lookup "v1" "Secret" $place "").items }}
      {{- $labels := .metadata.labels | default dict }}
      {{- if and (eq (get $labels "owner") "helm") (eq (get $labels "name") $name) }}
        {{- if gt (get $labels "version" | int) (int $last.version) }}{{ $last = $labels }}{{ end }}
      {{- end }}
    {{- end }}
    {{- if ne (get $last "status") "uninstalled" }}
      {{- if not $adopts }}
        {{- fail (printf "Helm release %s/%s exists and is not Legation's. Set the Release's helm.takeOwnership to upgrade it in place, or give it another helm.releaseName" $place $name) }}
      {{- end }}
      {{- $storage = $place }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /*
The HelmRelease is extended as text, since parsing it would round numbers in its values. Its own annotations are the
first in it, and its spec is the last key. The agent reports the fingerprint.
*/}}
{{- $release := get $texts $file }}
{{- if $key }}
  {{- $opening := `"annotations": {` }}
  {{- $parts := splitn $opening 2 $release }}
  {{- $release = printf `%s%s"solar.opendefense.cloud/delivery-key-fingerprint": "%s", %s` $parts._0 $opening (sha256sum $key) $parts._1 }}
{{- end }}
{{- if ne $storage $home }}
  {{- $release = printf `%s, "storageNamespace": %s}}` (trimSuffix "}}" $release) (toJson $storage) }}
{{- end }}
{{- range set $texts $file $release }}
---
{{ . }}
{{- end }}
