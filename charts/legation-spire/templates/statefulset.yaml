{{- $server := .Values.server }}
{{- $storage := .Values.persistence }}
{{- $legation := merge (dict "tag" (.Values.image.tag | default .Chart.AppVersion)) .Values.image }}
{{- $user := int .Values.runAsUser }}
{{- if and $storage.existingClaim $storage.hostPath }}
{{- fail "persistence.existingClaim and persistence.hostPath are both set; choose one" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  {{- include "spire.metadata" . | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "spire.service" . | quote }}
  # With the default policy, a pod that never became ready is not replaced by a corrected one.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "spire.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "spire.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (include "spire.files" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- if or $storage.hostPath (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
        # One user for all, since only its owner and group can open the admin socket.
        runAsUser: {{ $user }}
        runAsGroup: {{ $user }}
        fsGroup: {{ $user }}
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      {{- if $storage.hostPath }}
      initContainers:
        # The kubelet makes the folder as root, and fsGroup does not apply to it.
        - name: own-data
          {{- include "spire.image" $legation | nindent 10 }}
          command: [chown, "{{ $user }}:{{ $user }}", /run/spire/data]
          resources: {{ toJson .Values.keeper.resources }}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: data, mountPath: /run/spire/data}
      {{- end }}
      containers:
        - name: server
          {{- include "spire.image" $server.image | nindent 10 }}
          command: [/opt/spire/bin/spire-server]
          args: [run, -config=/run/spire/config/server.conf, -expandEnv]
          env:
            - name: TARGET_CLUSTERS
              valueFrom:
                secretKeyRef: {name: {{ .Release.Name }}-clusters, key: clusters.hcl, optional: true}
            {{- range $server.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 8081}
            - {name: health, containerPort: 8080}
          startupProbe:
            httpGet: {path: /live, port: health}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /live, port: health}
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson $server.resources }}
          securityContext:
            {{- include "spire.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /run/spire/config, readOnly: true}
            - {name: clusters, mountPath: /run/spire/clusters, readOnly: true}
            - {name: data, mountPath: /run/spire/data}
            - {name: sockets, mountPath: /run/spire/sockets}
            {{- range $server.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        - name: sidecar
          {{- include "spire.image" $legation | nindent 10 }}
          command: [legation]
          args:
            - spire
            - keeper
            - --socket=/run/spire/sockets/api.sock
            - --namespace=$(POD_NAMESPACE)
            - --secret={{ .Release.Name }}-admin
            {{- if .Values.hub.enabled }}
            - --bundle-config-map={{ .Values.hub.namespace }}/legation-spire-bundle
            {{- end }}
            - --clusters=/run/spire/clusters
            - --screen-port=8083
            - --service-account-dir=/var/run/secrets/kubernetes.io/serviceaccount
          ports:
            - {name: screen, containerPort: 8083} # on loopback only
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: TMPDIR, value: /tmp}
          resources: {{ toJson .Values.keeper.resources }}
          securityContext:
            {{- include "spire.confined" . | nindent 12 }}
          volumeMounts:
            - {name: sockets, mountPath: /run/spire/sockets, readOnly: true}
            - {name: clusters, mountPath: /run/spire/clusters, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        {{- if .Values.oidc.enabled }}
        - name: oidc
          {{- include "spire.image" .Values.oidc.image | nindent 10 }}
          command: [/opt/spire/bin/oidc-discovery-provider]
          args: [-config=/run/spire/config/oidc.conf]
          ports:
            - {name: oidc, containerPort: 8082}
          livenessProbe:
            tcpSocket: {port: oidc}
          readinessProbe:
            httpGet: {path: /keys, port: oidc}
            periodSeconds: 5
          resources: {{ toJson .Values.oidc.resources }}
          securityContext:
            {{- include "spire.confined" . | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /run/spire/config, readOnly: true}
            - {name: sockets, mountPath: /run/spire/sockets, readOnly: true}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name | quote }}}
        # The operator makes this Secret, from the Targets.
        - name: clusters
          secret: {secretName: {{ .Release.Name }}-clusters, optional: true}
        - name: sockets
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- if $storage.hostPath }}
        - name: data
          hostPath: {path: {{ $storage.hostPath | quote }}, type: DirectoryOrCreate}
        {{- else if $storage.existingClaim }}
        - name: data
          persistentVolumeClaim: {claimName: {{ $storage.existingClaim | quote }}}
        {{- end }}
        {{- range $server.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
  {{- if not (or $storage.hostPath $storage.existingClaim) }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $storage.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $storage.size | quote }}}
  {{- end }}
