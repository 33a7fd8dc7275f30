apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
  {{- include "spireAgent.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "spireAgent.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "spireAgent.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (include "spireAgent.config" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount | quote }}
      {{- include "spireAgent.placement" . | nindent 6 }}
      # The agent knows a caller by its process id, and asks the kubelet on loopback for that process's pod.
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      securityContext:
        runAsUser: 0 # the socket's folder is root's
        seccompProfile: {type: RuntimeDefault}
        {{- if .Values.openshift.enabled }}
        seLinuxOptions: {type: spc_t}
        {{- end }}
      containers:
        - name: agent
          {{- include "spireAgent.image" .Values.image | nindent 10 }}
          command: [/opt/spire/bin/spire-agent]
          args: [run, -config=/run/spire/config/agent.conf]
          env: {{ toJson .Values.extraEnv }}
          startupProbe:
            httpGet: {path: /live, host: 127.0.0.1, port: {{ .Values.health.port }}}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /live, host: 127.0.0.1, port: {{ .Values.health.port }}}
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, host: 127.0.0.1, port: {{ .Values.health.port }}}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /run/spire/config, readOnly: true}
            # A whole folder and no subPath, so that the kubelet brings a new bundle into the running pod.
            - {name: bundle, mountPath: /run/spire/bundle, readOnly: true}
            - {name: token, mountPath: /run/spire/token, readOnly: true}
            - {name: data, mountPath: /run/spire/data}
            - {name: sockets, mountPath: /run/spire/sockets}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name | quote }}}
        - name: bundle
          configMap: {name: {{ include "spireAgent.bundle" . }}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: spire-server, expirationSeconds: 3600}
        # Not on the node, where a cached bundle would outlive the pod and hide the current one.
        - name: data
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        - name: sockets
          hostPath: {path: {{ .Values.socket.hostPath | quote }}, type: DirectoryOrCreate}
