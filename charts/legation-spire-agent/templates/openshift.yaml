{{- if .Values.openshift.enabled }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: legation-spire-agent.{{ .Release.Namespace }}.{{ .Release.Name }}
  labels:
    {{- include "spireAgent.labels" . | nindent 4 }}
users:
  - system:serviceaccount:{{ .Release.Namespace }}:{{ .Values.serviceAccount }}
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: true
allowHostPID: true
allowHostPorts: true
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
readOnlyRootFilesystem: true
requiredDropCapabilities: [ALL]
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, emptyDir, hostPath, projected]
{{- if (.Values.csi).enabled }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: legation-spiffe-csi.{{ .Release.Namespace }}.{{ .Release.Name }}
  labels:
    {{- include "spireAgent.labels" . | nindent 4 }}
users:
  - system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-csi
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
allowPrivilegeEscalation: true
allowPrivilegedContainer: true
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
volumes: [hostPath]
{{- end }}
{{- end }}
