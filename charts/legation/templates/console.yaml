{{- $console := .Values.console }}
{{- if $console.enabled }}
{{- $url := required "console.enabled needs console.url, the address at which people open it" $console.url }}
{{- $name := printf "%s-console" (include "legation.service" .) }}
{{- $selector := dict "app.kubernetes.io/name" "legation-console" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict "app.kubernetes.io/component" "console") $selector (include "legation.labels" . | fromYaml) }}
{{- if not (or $console.tokenLogin $console.oidc.issuer) }}
{{- fail "the console needs console.oidc.issuer or console.tokenLogin, or nobody could log in" }}
{{- end }}
# Nothing is bound to it, and its pod gets no token: each request carries the token of whoever is logged in.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  # Sessions are kept in its memory alone, so that no token is stored anywhere.
  replicas: 1
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ include "legation.nodeSelector" .Values.controller.nodeSelector }}
      tolerations: {{ toJson .Values.controller.tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: console
          image: {{ include "legation.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [legation]
          args:
            - console-server
            - {{ printf "--url=%s" $url | quote }}
            - --http-port={{ $console.port }}
            - --hub-ca-file=/etc/legation/hub/ca.crt
            - --session-ttl={{ $console.sessionTTL }}
            - --{{ if not $console.tokenLogin }}no-{{ end }}token-login
            {{- with $console.oidc.issuer }}
            - {{ printf "--oidc-issuer=%s" . | quote }}
            - {{ required "console.oidc.issuer needs console.oidc.clientID" $console.oidc.clientID | printf "--oidc-client-id=%s" | quote }}
            {{- range $console.oidc.scopes }}
            - {{ printf "--oidc-scope=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if $console.oidc.existingSecret }}
            - --oidc-secret-dir=/etc/legation/oidc
            {{- end }}
          env: {{ toJson $console.extraEnv }}
          ports:
            - {name: http, containerPort: {{ $console.port }}}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources: {{ toJson $console.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: hub, mountPath: /etc/legation/hub, readOnly: true}
            {{- if $console.oidc.existingSecret }}
            - {name: oidc, mountPath: /etc/legation/oidc, readOnly: true}
            {{- end }}
      volumes:
        - name: hub
          configMap: {name: kube-root-ca.crt}
        {{- with $console.oidc.existingSecret }}
        - name: oidc
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- if $console.ingress.enabled }}
{{- $host := (urlParse $url).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson $console.ingress.annotations }}
spec:
  {{- with $console.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with $console.tls.existingSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: http}}
{{- end }}
{{- end }}
