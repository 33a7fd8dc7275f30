{{- $worker := .Values.worker }}
{{- if and $worker.namespaces (not $worker.egress.to) }}
{{- fail "worker.namespaces lets tenants run code on the hub, so worker.egress.to must say what that code may reach, as in --set 'worker.egress.to[0].ipBlock.cidr=10.20.0.0/16'" }}
{{- end }}
{{- if and $worker.namespaces (contains "/0\"" (toJson $worker.egress.to)) (not $worker.egress.anywhere) }}
{{- fail "worker.egress.to lets tenants' code reach every address, as an earlier default did that --reuse-values keeps. Narrow it, as in --set 'worker.egress.to[0].ipBlock.cidr=10.20.0.0/16', or accept that with worker.egress.anywhere=true" }}
{{- end }}
{{- if and $worker.namespaces .Values.gateway.url }}
{{- $namespace := include "legation.workerNamespace" . }}
{{- $denied := dict
  "0.0.0.0/0" (list "169.254.0.0/16" "168.63.129.16/32" "100.100.100.200/32" "192.0.0.192/32")
  "::/0" (list "fe80::/10" "fd00:ec2::/32" "fd20:ce::254/128")
}}
{{- $port := regexFind ":[0-9]+$" (urlParse .Values.gateway.url).host | default ":443" }}
{{- $via := $worker.gatewayURL | default (printf "https://%s-gateway.%s.svc%s" (include "legation.service" .) .Release.Namespace $port) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  labels:
    {{- include "legation.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    helm.sh/resource-policy: keep
---
# Kept, so that a run that is under way is never without it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: worker
  namespace: {{ $namespace | quote }}
  {{- include "legation.kept" . | nindent 2 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: {{ .Values.gateway.port }}}]
      {{- /* On the nodes' network the gateway has a node's address, which no selector names. */}}
      {{- if not .Values.controller.hostNetwork }}
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
          podSelector:
            matchLabels:
              {{- include "legation.selector" . | nindent 14 }}
      {{- end }}
    - to: {{ required "worker.egress.dns must name the cluster's DNS" ($worker.egress.dns | default nil) | toJson }}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if $worker.egress.ports }}
    - to:
        {{- range $worker.egress.to }}
        {{- $peer := deepCopy . }}
        {{- with $peer.ipBlock }}
        {{- $metadata := get $denied .cidr | default list }}
        {{- $_ := set . "except" (concat (.except | default list) $metadata | uniq) }}
        {{- end }}
        - {{ toJson $peer }}
        {{- end }}
      ports:
        {{- range $worker.egress.ports }}
        - port: {{ int . }}
        {{- end }}
    {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-operator
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "legation.labels" . | nindent 4 }}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-operator
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "legation.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-operator}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-worker
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "legation.labels" . | nindent 4 }}
data:
  {{- $image := include "legation.hostImage" (list . "kubernetes") }}
  pod.json: {{ include "legation.workerPod" (dict "worker" $worker "image" $image "via" $via) | fromYaml | toJson | quote }}
{{- end }}
