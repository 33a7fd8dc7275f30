{{- $image := .Values.image }}
{{- $hub := .Values.apiserverKubeconfig }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  {{- include "agent.metadata" . | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "agent.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: "{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}"
          imagePullPolicy: {{ $image.pullPolicy }}
          command: [legation]
          args:
            - agent
            - cluster
            - --hub-kubeconfig=/etc/legation/hub/kubeconfig
            - --recipient-dir=/etc/legation/recipient
            - --service-account-dir=/var/run/secrets/kubernetes.io/serviceaccount
            - --target-namespace={{ .Values.target.namespace }}
            - --target-name={{ .Values.target.name }}
            - --report-interval={{ .Values.reportInterval }}
            - --{{ if not .Values.reportWorkloads }}no-{{ end }}report-workloads
            {{- range $ability := list "inspect" "changes" }}
            {{- with (get $.Values $ability | default dict).namespaces }}
            - --{{ $ability }}-account={{ $.Release.Namespace }}/{{ $.Release.Name }}-{{ $ability }}
            - --{{ $ability }}-namespaces={{ join "," . }}
            {{- end }}
            {{- end }}
            {{- if and (.Values.changes).namespaces (.Values.changes).restartAndScaleOnly }}
            - --restart-and-scale-only
            {{- end }}
            - --health-port=8080
            - --log-level={{ .Values.logLevel }}
          env:
            - {name: TMPDIR, value: /tmp}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # A whole folder and no subPath, so that the kubelet brings a new token into the running pod.
            - {name: hub, mountPath: /etc/legation/hub, readOnly: true}
            - {name: recipient, mountPath: /etc/legation/recipient, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: hub
          secret:
            secretName: {{ $hub.existingSecret | default (printf "%s-kubeconfig" .Release.Name) | quote }}
            optional: true
            items:
              - {key: {{ ternary $hub.key "kubeconfig" (ne $hub.existingSecret "") | quote }}, path: kubeconfig}
        - name: recipient
          secret: {secretName: {{ .Values.recipientSecret | quote }}, optional: true}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
