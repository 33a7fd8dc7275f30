{{/* The operator adds the volume `config`, with the run's own key. */}}
{{- define "legation.workerPod" }}
metadata:
  labels: {app.kubernetes.io/part-of: legation, app.kubernetes.io/component: worker}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  imagePullSecrets: {{ toJson .worker.imagePullSecrets }}
  nodeSelector: {{ include "legation.nodeSelector" .worker.nodeSelector }}
  tolerations: {{ toJson .worker.tolerations }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: worker
      image: {{ quote .image }}
      command: [legation]
      args: [agent, once, --config=/etc/legation, {{ printf "--via=%s" .via | quote }}]
      env: {{ prepend .worker.extraEnv (dict "name" "TMPDIR" "value" "/tmp") | toJson }}
      resources: {{ toJson .worker.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/legation, readOnly: true}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: tmp
      emptyDir: {medium: Memory, sizeLimit: 512Mi}
{{- end }}
