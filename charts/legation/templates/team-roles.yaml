{{- /* A role for each job in a team. They are bound to nobody; see docs/roles.md. `<release>-operator` is the operator's own. */}}
{{- $ours := list "solar.opendefense.cloud" }}
{{- $namespaced := include "legation.kinds" "namespaced" | splitList ", " }}
{{- $cluster := include "legation.kinds" "cluster" | splitList ", " }}
{{- $read := list "get" "list" "watch" }}
{{- $write := concat $read (list "create" "update" "patch" "delete") }}
{{- $seeing := list (dict "apiGroups" $ours "resources" $namespaced "verbs" $read) }}
{{- $installation := list
  (dict "apiGroups" $ours "resources" $cluster "verbs" $read)
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list .Release.Name) "verbs" (list "get"))
}}
{{- $viewer := concat $seeing $installation (list
  (dict "apiGroups" (list "") "resources" (list "configmaps" "namespaces") "verbs" (list "get"))
  (dict "apiGroups" (list "") "resources" (list "events") "verbs" $read)
) }}
{{- $proposing := list (dict "apiGroups" $ours "resources" (list "clusterchanges") "verbs" (list "create")) }}
{{- $inspecting := list
  (dict "apiGroups" $ours "resources" (list "targets") "verbs" (list "inspect"))
  (dict "apiGroups" $ours "resources" (list "targetinspections") "verbs" (list "create"))
}}
{{- $roles := dict
  "viewer" $viewer
  "fleet-operator" (concat $viewer $inspecting (list
    (dict "apiGroups" $ours "resources" (list "targets" "agenthosts" "releases") "verbs" (list "patch" "operate"))
    (dict "apiGroups" $ours "resources" (list "agentruns" "agentrunschedules") "verbs" $write)
  ))
  "proposer" (concat $viewer $proposing)
  "approver" (concat $viewer (list
    (dict "apiGroups" $ours "resources" (list "clusterchanges" "agentruns" "releases") "verbs" (list "patch" "approve" "operate"))
  ))
  "administrator" (concat $viewer (list
    (dict "apiGroups" $ours "resources" (concat (without $namespaced "targetreports") $cluster) "verbs" $write)
    (dict "apiGroups" $ours "resources" (list "clusterchanges" "agentruns" "releases") "verbs" (list "approve"))
    (dict "apiGroups" $ours "resources" (list "releases") "verbs" (list "inject-target-credential"))
    (dict "apiGroups" $ours "resources" (list "targets") "verbs" (list "administer" "inspect"))
    (dict "apiGroups" $ours "resources" (list "agenthosts") "verbs" (list "enrol"))
    (dict "apiGroups" (list "") "resources" (list "secrets" "configmaps") "verbs" (without $write "list" "watch"))
  ))
  "installation-viewer" $installation
  "installation-administrator" (append $installation (dict "apiGroups" $ours "resources" $cluster "verbs" $write))
}}
{{- if .Values.rbac.aggregate }}
{{- $_ := set $roles "aggregate-to-view" $seeing }}
{{- $_ := set $roles "aggregate-to-edit" $proposing }}
{{- $_ := set $roles "aggregate-to-admin" (list (dict "apiGroups" $ours "resources" (list "targets") "verbs" (list "patch" "operate"))) }}
{{- end }}
{{- range $name, $rules := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels:
    {{- include "legation.labels" $ | nindent 4 }}
    {{- if hasPrefix "aggregate-to-" $name }}
    rbac.authorization.k8s.io/{{ $name }}: "true"
    {{- end }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
