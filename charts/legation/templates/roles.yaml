# These are bound to nobody. Whoever holds the first decides which chart receives a Target's token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-target-credential-injector
  labels:
    {{- include "legation.labels" . | nindent 4 }}
rules:
  - apiGroups: [solar.opendefense.cloud]
    resources: [releases]
    verbs: [inject-target-credential]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-target-administrator
  labels:
    {{- include "legation.labels" . | nindent 4 }}
rules:
  - apiGroups: [solar.opendefense.cloud]
    resources: [targets]
    verbs: [administer]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-target-inspector
  labels:
    {{- include "legation.labels" . | nindent 4 }}
rules:
  - apiGroups: [solar.opendefense.cloud]
    resources: [targets]
    verbs: [get, inspect]
  # An answer is sealed to whoever asked, so these show nothing of another's.
  - apiGroups: [solar.opendefense.cloud]
    resources: [targetinspections]
    verbs: [create, get, watch]
{{- range $role, $verbs := dict "reader" "get, list, watch" "writer" "get, list, watch, create, patch, delete" "approver" "get, list, watch, patch, approve" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-run-{{ $role }}
  labels:
    {{- include "legation.labels" $ | nindent 4 }}
rules:
  - apiGroups: [solar.opendefense.cloud]
    resources: [agentruns{{ if ne $role "approver" }}, agentrunschedules{{ end }}]
    verbs: [{{ $verbs }}]
  # A run's output.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
{{- end }}
{{- range $role, $verbs := dict "proposer" "get, list, watch, create" "approver" "get, list, watch, patch, approve" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-change-{{ $role }}
  labels:
    {{- include "legation.labels" $ | nindent 4 }}
rules:
  - apiGroups: [solar.opendefense.cloud]
    resources: [clusterchanges]
    verbs: [{{ $verbs }}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-release-approver
  labels:
    {{- include "legation.labels" . | nindent 4 }}
rules:
  - apiGroups: [solar.opendefense.cloud]
    resources: [releases]
    verbs: [get, list, watch, patch, approve]
{{- $hosts := list "agenthosts" "changewindows" "agentroutes" }}
{{- range $role, $rule := dict
  "reader" (list (concat $hosts (list "agenthostclasses" "agentreleases" "agenttrusts")) (list "get" "list" "watch"))
  "writer" (list $hosts (list "get" "list" "watch" "create" "update" "patch"))
  "deleter" (list $hosts (list "get" "list" "watch" "delete"))
  "enroller" (list (list "agenthosts") (list "get" "patch" "enrol"))
}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-host-{{ $role }}
  labels:
    {{- include "legation.labels" $ | nindent 4 }}
rules:
  - apiGroups: [solar.opendefense.cloud]
    resources: [{{ join ", " (first $rule) }}]
    verbs: [{{ join ", " (last $rule) }}]
{{- end }}
{{- range list "viewer" "admin" }}
---
# It has no rights in the cluster. The gateway takes its token as proof that RBAC let the caller ask for one.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $.Release.Name }}-gateway-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "legation.labels" $ | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-spire-{{ . }}
  labels:
    {{- include "legation.labels" $ | nindent 4 }}
rules:
  - apiGroups: [solar.opendefense.cloud]
    resources: [agenttrusts]
    verbs: [get]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames:
      - {{ $.Release.Name }}-gateway-viewer
      {{- if eq . "admin" }}
      - {{ $.Release.Name }}-gateway-admin
      {{- end }}
    verbs: [create]
{{- end }}
