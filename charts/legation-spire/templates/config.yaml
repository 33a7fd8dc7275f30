apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  {{- include "spire.metadata" . | nindent 2 }}
data:
  {{- include "spire.files" . | nindent 2 }}
---
{{- /* The sidecar fills it. With no `data` here, an upgrade leaves that alone. */}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-admin
  {{- include "spire.metadata" . | nindent 2 }}
type: Opaque
