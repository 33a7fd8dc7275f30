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
---
{{- /*
The namespace holds the only records of the VMs. This is kept, since they outlast `helm uninstall --no-hooks`. It reads
an annotation, and not the ConfigMap as a parameter, for which the API server would cache every ConfigMap of the cluster.
*/}}
{{- $annotation := "solar.opendefense.cloud/machines" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-namespace
  {{- include "legation.kept" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE, DELETE]
        resources: [namespaces]
        resourceNames: [{{ .Release.Namespace | quote }}]
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
  validations:
    - expression: request.operation != 'DELETE' || variables.before[?'{{ $annotation }}'].orValue('') == ''
      messageExpression: >-
        'deleting this namespace would lose the records of the VMs of these AgentHosts, and leave them running: ' +
        variables.before['{{ $annotation }}'] +
        '. Stop or delete the hosts while the operator runs, and wait until they are Parked or gone. ' +
        'To abandon the VMs, uninstall Legation and remove the annotation {{ $annotation }} from the namespace'
      reason: Forbidden
    # The right to write that annotation must not lift the namespace's Pod Security level.
    - expression: >-
        request.operation != 'UPDATE' ||
        request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}' ||
        (dyn(object.metadata).?labels == dyn(oldObject.metadata).?labels &&
        dyn(object.metadata).?finalizers == dyn(oldObject.metadata).?finalizers &&
        dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences &&
        [variables.before, variables.after].all(notes, notes.all(name,
        name == '{{ $annotation }}' || variables.before[?name] == variables.after[?name])))
      message: the operator may change only the annotation {{ $annotation }} of its namespace
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-namespace
  {{- include "legation.kept" . | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}-namespace
  validationActions: [Deny]
