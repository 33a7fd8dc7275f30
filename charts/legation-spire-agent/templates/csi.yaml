{{- $csi := .Values.csi }}
{{- if $csi.enabled }}
{{- $name := printf "%s-csi" .Release.Name }}
{{- $selector := dict "app.kubernetes.io/name" "legation-spiffe-csi" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict "app.kubernetes.io/component" "csi-driver") $selector (include "spireAgent.labels" . | fromYaml) }}
{{- $folder := printf "%s/plugins/%s" $csi.kubeletPath $csi.driverName }}
{{- $pods := printf "%s/pods" $csi.kubeletPath }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ $csi.driverName | quote }}
  # The label lets restricted pods use the driver on OpenShift, and means nothing elsewhere.
  labels: {{ merge (dict "security.openshift.io/csi-ephemeral-volume-profile" "restricted") $labels | toJson }}
spec:
  volumeLifecycleModes: [Ephemeral]
  attachRequired: false
  podInfoOnMount: true # which tells the driver that a volume is ephemeral
  fsGroupPolicy: None # the folder is the agent's, and no workload may take it over
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
automountServiceAccountToken: false
---
{{- /* Apart from the agent, so that pods can start and end while that is restarted or cannot attest. */}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $labels .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name | quote }}
      {{- include "spireAgent.placement" . | nindent 6 }}
      securityContext:
        runAsUser: 0 # the kubelet's folders are root's
      containers:
        - name: driver
          {{- include "spireAgent.image" $csi.image | nindent 10 }}
          args:
            - {{ printf "-plugin-name=%s" $csi.driverName | quote }}
            - -node-id=$(NODE_NAME)
            - -csi-socket-path=/csi/csi.sock
            - -workload-api-socket-dir=/run/spire/sockets
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources: {{ toJson $csi.resources }}
          securityContext:
            privileged: true # only such a container may make mounts that the kubelet sees
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: csi, mountPath: /csi}
            - {name: sockets, mountPath: /run/spire/sockets, readOnly: true}
            - {name: pods, mountPath: {{ quote $pods }}, mountPropagation: Bidirectional}
        - name: registrar
          {{- include "spireAgent.image" $csi.registrar.image | nindent 10 }}
          args:
            - --csi-address=/csi/csi.sock
            - {{ printf "--kubelet-registration-path=%s/csi.sock" $folder | quote }}
          resources: {{ toJson $csi.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            {{- if .Values.openshift.enabled }}
            seLinuxOptions: {type: spc_t}
            {{- end }}
          volumeMounts:
            - {name: csi, mountPath: /csi}
            - {name: registration, mountPath: /registration}
      volumes:
        - name: csi
          hostPath: {path: {{ quote $folder }}, type: DirectoryOrCreate}
        - name: sockets
          hostPath: {path: {{ .Values.socket.hostPath | quote }}, type: DirectoryOrCreate}
        - name: pods
          hostPath: {path: {{ quote $pods }}, type: Directory}
        - name: registration
          hostPath: {path: {{ printf "%s/plugins_registry" $csi.kubeletPath | quote }}, type: Directory}
{{- end }}
