{{- /* With --reuse-values, a release from before these values has none of them. */}}
{{- if has .Release.Namespace ((.Values.changes).namespaces | default list) }}
{{- fail "changes.namespaces must not have the agent's own namespace, where a change could read its token" }}
{{- end }}
{{- $read := list "get" "list" }}
{{- $inspect := list
  (dict "apiGroups" (list "") "verbs" $read "resources" (list "pods" "pods/log" "events" "configmaps" "services" "endpoints" "serviceaccounts" "persistentvolumeclaims" "resourcequotas" "limitranges" "replicationcontrollers"))
  (dict "apiGroups" (list "apps") "verbs" $read "resources" (list "deployments" "statefulsets" "daemonsets" "replicasets" "controllerrevisions"))
  (dict "apiGroups" (list "batch") "verbs" $read "resources" (list "jobs" "cronjobs"))
  (dict "apiGroups" (list "autoscaling") "verbs" $read "resources" (list "horizontalpodautoscalers"))
  (dict "apiGroups" (list "policy") "verbs" $read "resources" (list "poddisruptionbudgets"))
  (dict "apiGroups" (list "networking.k8s.io") "verbs" $read "resources" (list "ingresses" "networkpolicies"))
  (dict "apiGroups" (list "discovery.k8s.io") "verbs" $read "resources" (list "endpointslices"))
  (dict "apiGroups" (list "events.k8s.io") "verbs" $read "resources" (list "events"))
  (dict "apiGroups" (list "helm.toolkit.fluxcd.io") "verbs" $read "resources" (list "helmreleases"))
}}
{{- $write := list "get" "create" "patch" "delete" }}
{{- $changes := list
  (dict "apiGroups" (list "apps") "verbs" $write "resources" (list "deployments" "statefulsets" "daemonsets" "replicasets"))
  (dict "apiGroups" (list "") "verbs" $write "resources" (list "pods" "configmaps" "services" "persistentvolumeclaims"))
  (dict "apiGroups" (list "batch") "verbs" $write "resources" (list "jobs" "cronjobs"))
  (dict "apiGroups" (list "networking.k8s.io") "verbs" $write "resources" (list "ingresses"))
  (dict "apiGroups" (list "autoscaling") "verbs" $write "resources" (list "horizontalpodautoscalers"))
}}
{{- if (.Values.changes).restartAndScaleOnly }}
{{- $changes = list (dict "apiGroups" (list "apps") "verbs" (list "get" "patch") "resources" (list "deployments" "statefulsets")) }}
{{- end }}
{{- range $ability, $rules := dict "inspect" $inspect "changes" $changes }}
{{- with (get $.Values $ability | default dict).namespaces }}
{{- $account := printf "%s-%s" $.Release.Name $ability }}
{{- $name := printf "legation-agent:%s:%s" $.Release.Namespace $account }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account | quote }}
  {{- include "agent.metadata" $ | nindent 2 }}
automountServiceAccountToken: false
---
# A pod has one ServiceAccount, so the agent asks for short-lived tokens of this one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $account | quote }}
  {{- include "agent.metadata" $ | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [{{ $account | quote }}], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $account | quote }}
  {{- include "agent.metadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name | quote }}, namespace: {{ $.Release.Namespace | quote }}}
---
# Only RoleBindings bind it, so it holds in their namespaces alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "agent.labels" $ | nindent 4 }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
{{- range $namespace := . }}
{{- /* A namespace that is missing or being deleted must not fail the upgrade that brings a new token. `helm template` finds none at all. */}}
{{- $found := lookup "v1" "Namespace" "" $namespace }}
{{- if or (eq $namespace $.Release.Namespace) (and $found (not $found.metadata.deletionTimestamp)) (not (lookup "v1" "Namespace" "" "kube-system")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name | quote }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "agent.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account | quote }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
