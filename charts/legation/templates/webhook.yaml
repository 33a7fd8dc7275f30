{{- /*
Each kind, and the writes to it that the operator must see. Status, finalizers, labels and the revocation annotation
match none of these, and deletion is not asked about, so a dead operator blocks no revocation and no deletion. The
audit's webhooks, in _audit.tpl, see those too, and let them through if there is no answer.
*/}}
{{- $spec := "(oldObject == null || object.?spec != oldObject.?spec)" }}
{{- $annotation := "metadata.?annotations[?'solar.opendefense.cloud/target-credential']" }}
{{- $enrol := "metadata.?annotations[?'solar.opendefense.cloud/enrol']" }}
{{- $migrate := "metadata.?annotations[?'solar.opendefense.cloud/migrate']" }}
{{- $spireAgent := "object.metadata.?annotations[?'solar.opendefense.cloud/spire-agent'].orValue('true') != 'true'" }}
{{- $decided := "['proposed-by', 'approved-by', 'rejected-by', 'decided', 'booked'].map(name, 'solar.opendefense.cloud/' + name).exists(name, object.metadata.?annotations[?name] != oldObject.metadata.?annotations[?name])" }}
{{- $changes := printf "%s || %s" $spec $decided }}
{{- $annotated := "['%s'].map(name, 'solar.opendefense.cloud/' + name).exists(name, object.metadata.?annotations[?name] != (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?name]))" }}
{{- $asked := printf $annotated "approve-stage', 'rollback-to', 'approval-request', 'rollback-request', 'written-by" }}
{{- $gated := printf "%s || ((%s || %s) && (object.?spec.?rollout.hasValue() || object.?spec.?suspend.orValue(false)))" $asked $spec (printf $annotated "target-credential', 'spire-agent") }}
{{- $releases := printf "%s || %s || (object.%s.hasValue() && (%s || object.%s != oldObject.%s)) || (%s && (object.?spec.?overrides.hasValue() || object.?spec.?valuesFrom.hasValue() || %s))" $gated $spireAgent $annotation $spec $annotation $annotation $spec (include "legation.mayBeLarge" "values") }}
{{- $dropped := "(oldObject.metadata.?annotations[?'solar.opendefense.cloud/%[1]s'].hasValue() && !object.metadata.?annotations[?'solar.opendefense.cloud/%[1]s'].hasValue())" }}
{{- $runs := printf "%s || %s || %s" $spec (printf $annotated "proposed-by', 'approved-by', 'rejected-by', 'decided") (printf $dropped "booked") }}
{{- $schedules := printf "%s || %s || %s" $spec (printf $annotated "written-by") (printf $dropped "scheduled-through") }}
{{- $written := printf "%s || %s" $spec (printf $annotated "written-by") }}
{{- $stamped := dict "targetinspections" $written "agentruns" $runs "agentrunschedules" $schedules "clusterchanges" $changes "releases" $gated "componentversions" $written }}
{{- /* This one only warns of an uninstall, so it lets the write through while the operator is down. */}}
{{- $moved := list }}
{{- range list "targetNamespace" "uniqueName" "componentVersionRef" "helm.?releaseName" }}
{{- $moved = append $moved (printf "object.spec.?%s != oldObject.spec.?%s" . .) }}
{{- end }}
{{- $kinds := dict
  "warnings.releases" (printf "oldObject != null && (%s) && !(%s)" (join " || " $moved) $releases)
  "clusterchanges" $changes
  "targetinspections" $written
  "agenthosts" (printf "%s || (object.%s.hasValue() && object.%s != oldObject.%s) || (object.%s.hasValue() && object.%s != oldObject.%s)" $spec $enrol $enrol $enrol $migrate $migrate $migrate)
  "agenthostclasses" $spec
  "agentruns" $runs
  "agentrunschedules" $spec
  "changewindows" $spec
  "agenttrusts" (printf "%s && object.?spec.?registryCredentialsRef.hasValue()" $spec)
  "releases" $releases
  "componentversions" $spec
  "registries" $spec
  "workloadidentities" $spec
  "referencegrants" (printf "%s && object.spec.to.exists(entry, entry.kind != 'Target')" $spec)
  "targets" (printf "%s && (object.?spec.?spire.hasValue() || object.?spec.?access.hasValue() || object.?spec.?changes.hasValue() || (oldObject != null && (object.?spec.?renderRegistryRef != oldObject.?spec.?renderRegistryRef || object.?spec.?credentialDelivery != oldObject.?spec.?credentialDelivery)) || (oldObject == null ? object.?spec.?credentialRecipient.hasValue() : object.?spec.?credentialRecipient != oldObject.?spec.?credentialRecipient) || ((oldObject == null || object.?spec.?userdata != oldObject.?spec.?userdata) && %s))" $spec (include "legation.mayBeLarge" "userdata"))
}}
{{- range $type, $hooks := dict "Validating" $kinds "Mutating" $stamped }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $type }}WebhookConfiguration
metadata:
  name: {{ $.Release.Name | quote }}
  {{- include "legation.kept" $ | nindent 2 }}
    {{- if $.Values.webhook.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ $.Release.Name }}-webhook
    {{- end }}
webhooks:
  {{- range $name, $condition := $hooks }}
  {{- $plural := trimPrefix "warnings." $name }}
  - name: {{ $name }}.solar.opendefense.cloud
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ eq $name $plural | ternary "Fail" "Ignore" }}
    timeoutSeconds: {{ eq $name $plural | ternary 10 3 }}
    {{- include "legation.clientConfig" (list $ (eq $type "Mutating" | ternary "stamp" $plural)) | nindent 4 }}
    rules:
      - apiGroups: [solar.opendefense.cloud]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [{{ $plural }}]
    matchConditions:
      - name: needs-checking
        expression: {{ $condition | replace "\n" " " | quote }}
  {{- end }}
  {{- if eq $type "Mutating" }}
  {{- include "legation.auditWebhooks" $ | nindent 2 }}
  {{- end }}
{{- end }}
{{- if .Values.webhook.certManager.enabled }}
{{- if not .Values.webhook.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ .Release.Name }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "legation.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ .Release.Name }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "legation.labels" . | nindent 4 }}
spec:
  secretName: {{ .Release.Name }}-webhook-tls
  dnsNames: [{{ include "legation.webhookHost" . | quote }}]
  issuerRef: {{ .Values.webhook.certManager.issuerRef | default (dict "name" (printf "%s-webhook" .Release.Name) "kind" "Issuer") | toJson }}
{{- end }}
