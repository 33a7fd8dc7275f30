{{- with .Values.spire }}
{{- if and .enabled (not .server.release) (not .server.acceptUnscreenedClusters) }}
# Only our own server has the sidecar, which checks what a cluster says of its nodes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $.Release.Name }}-unscreened-clusters
  labels:
    {{- include "legation.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [solar.opendefense.cloud], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [targets]}
  validations:
    # A Target that has it from before can still be revoked and edited.
    - expression: "!object.?spec.?spire.hasValue() || (oldObject != null && object.?spec.?spire == oldObject.?spec.?spire)"
      message: >-
        spec.spire is refused: this hub's SPIRE server lacks our sidecar, so whoever runs this cluster could obtain any ID in
        the trust domain. An administrator can use the chart legation-spire, or accept that with the chart value
        spire.server.acceptUnscreenedClusters=true
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $.Release.Name }}-unscreened-clusters
  labels:
    {{- include "legation.labels" $ | nindent 4 }}
spec:
  policyName: {{ $.Release.Name }}-unscreened-clusters
  validationActions: [Deny]
{{- end }}
{{- end }}
