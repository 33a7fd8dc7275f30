{{/*
The webhooks that tell the operator who asks for a write. A revocation, or the deletion of an agent, waits for an answer
for 1 s, which is the least that Kubernetes allows. The operator's own updates are no acts, and neither is the making
or removing of what it derives from another object.
*/}}
{{- define "legation.auditWebhooks" -}}
{{- $byOperator := printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" .Release.Namespace .Release.Name }}
{{- $revoked := "metadata.?annotations[?'solar.opendefense.cloud/agent-credential'].hasValue()" }}
{{- $revocation := printf "request.resource.resource in ['targets', 'agenthosts'] && oldObject != null && (object == null || (object.%s && !oldObject.%s))" $revoked $revoked }}
{{- $derived := printf "request.resource.resource in ['releasebindings', 'agentroutes', 'componentversions'] && (%s || (object == null && oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'legation' && !oldObject.metadata.?annotations[?'solar.opendefense.cloud/audit-id'].hasValue()))" $byOperator }}
{{- $changed := "object.?spec != oldObject.?spec || object.metadata.?labels != oldObject.metadata.?labels || object.metadata.?annotations != oldObject.metadata.?annotations" }}
{{- $act := printf "!(%s) && !(%s) && (request.operation != 'UPDATE' || (!(%s) && (%s)))" $revocation $derived $byOperator $changed }}
{{- range $name, $condition := dict "audit" $act "revocations.audit" $revocation }}
- name: {{ $name }}.solar.opendefense.cloud
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  failurePolicy: Ignore
  timeoutSeconds: {{ eq $name "audit" | ternary 3 1 }}
  {{- include "legation.clientConfig" (list $ "audit") | nindent 2 }}
  rules:
    - apiGroups: [solar.opendefense.cloud]
      apiVersions: [v1alpha1]
      operations: [CREATE, UPDATE, DELETE]
      resources: [{{ without (include "legation.kinds" "all" | splitList ", ") "targetreports" "targetinspections" | join ", " }}]
  matchConditions:
    - name: is-an-act
      expression: {{ quote $condition }}
{{- end }}
{{- /* This one fails closed, or whoever asks for the token could write another's name into it. */}}
- name: tokens.audit.solar.opendefense.cloud
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: 10
  {{- include "legation.clientConfig" (list . "audit-token") | nindent 2 }}
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
  rules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [serviceaccounts/token]}
  matchConditions:
    - name: for-the-gateways-admin
      expression: request.name == '{{ .Release.Name }}-gateway-admin'
{{- end }}
