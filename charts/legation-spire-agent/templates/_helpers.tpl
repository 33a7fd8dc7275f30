{{- define "spireAgent.selector" -}}
app.kubernetes.io/name: legation-spire-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "spireAgent.labels" -}}
{{ include "spireAgent.selector" . }}
app.kubernetes.io/component: spire-agent
app.kubernetes.io/part-of: legation
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "spireAgent.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "spireAgent.labels" . | nindent 2 }}
{{- end }}

{{- define "spireAgent.image" -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}

{{/* The CSI driver has to be on the same nodes as the agent. */}}
{{- define "spireAgent.placement" -}}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
priorityClassName: {{ .Values.priorityClassName | quote }}
{{- end }}

{{/* The name of what has no namespace. */}}
{{- define "spireAgent.unscoped" -}}
legation-spire-agent:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "spireAgent.bundle" -}}
{{ if .Values.spire.trustBundle }}{{ .Release.Name }}-bundle{{ else }}legation-spire-bundle{{ end }}
{{- end }}

{{- define "spireAgent.missing" -}}
spire.{{ . }} is required. The hub sets it in the Release for a Target; in the hub's own cluster, set hub.enabled=true and spire.trustDomain
{{- end }}

{{- define "spireAgent.config" -}}
{{- $spire := .Values.spire -}}
{{- $hub := .Values.hub -}}
{{- $service := printf "%s.%s.svc:8081" $hub.server.serviceAccount $hub.server.namespace -}}
{{- $domain := $spire.trustDomain | required (include "spireAgent.missing" "trustDomain") -}}
{{- $address := $spire.serverAddress | default (ternary $service "" $hub.enabled) | required (include "spireAgent.missing" "serverAddress") -}}
{{- $cluster := $spire.clusterName | default (ternary "hub" "" $hub.enabled) | required (include "spireAgent.missing" "clusterName") -}}
agent {
  trust_domain = {{ toJson $domain }}
  server_address = {{ regexReplaceAll ":[0-9]+$" $address "" | trimAll "[]" | toJson }}
  server_port = {{ regexFind "[0-9]+$" $address | atoi }}
  trust_bundle_path = "/run/spire/bundle/bundle.crt"
  # An agent that was cut off while the CA changed goes back to that file.
  rebootstrap_mode = "auto"
  rebootstrap_delay = "1m"
  socket_path = "/run/spire/sockets/agent.sock"
  data_dir = "/run/spire/data"
  log_level = {{ toJson .Values.logLevel }}
}

health_checks {
  listener_enabled = true
  bind_address = "127.0.0.1"
  bind_port = "{{ .Values.health.port }}"
}

plugins {
  KeyManager "memory" {
    plugin_data {}
  }
  NodeAttestor "k8s_psat" {
    plugin_data {
      cluster = {{ toJson $cluster }}
      token_path = "/run/spire/token/token"
    }
  }
  WorkloadAttestor "k8s" {
    plugin_data {
      kubelet_secure_port = {{ .Values.kubelet.port }}
      skip_kubelet_verification = {{ not .Values.kubelet.verify }}
    }
  }
}
{{- end }}
