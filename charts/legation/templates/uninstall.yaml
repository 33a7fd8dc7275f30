{{- /*
Refuses `helm uninstall` while a VM exists, with no pod and no operator. The operator keeps this ConfigMap, and Helm
deletes it before it makes the hook of the same name. That is its first step, so a refusal leaves the release deployed;
another pre-delete hook must not come before this one.
*/ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-machines
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "legation.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
{{- /*
The same for Argo CD, which creates a pre-delete hook at most, and never deletes the operator's ConfigMap. It deletes
the highest sync wave first, and goes no further while that fails. Helm would go on, so the operator names the hosts
here only if Helm did not install this.
*/}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-uninstall
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "legation.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "1000"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-uninstall
  labels:
    {{- include "legation.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [configmaps]}
  matchConditions:
    - name: the-list-of-machines
      expression: oldObject.metadata.name in ['{{ .Release.Name }}-machines', '{{ .Release.Name }}-uninstall']
  validations:
    - expression: oldObject.?data.?hosts.orValue('') == '' || has(namespaceObject.metadata.deletionTimestamp)
      messageExpression: >-
        'uninstalling would leave the VMs of these AgentHosts running: ' + oldObject.data.hosts +
        '. Stop or delete the hosts while the operator runs, and wait until they are Parked or gone. ' +
        'To leave the VMs running, ' + (oldObject.metadata.name == '{{ .Release.Name }}-machines'
        ? 'use helm uninstall --no-hooks, or uninstall.disableHooks in a HelmRelease'
        : 'delete the ValidatingAdmissionPolicyBinding {{ .Release.Name }}-uninstall')
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-uninstall
  labels:
    {{- include "legation.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-uninstall
  validationActions: [Deny]
