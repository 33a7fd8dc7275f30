# A workload that gets its SVID through the CSI driver, which `csi.enabled` in the SPIRE agent's Release switches on.
# It meets the `restricted` Pod Security level. `kubectl logs deployment/whoami` shows its SPIFFE ID.
apiVersion: v1
kind: ServiceAccount
metadata: {name: whoami}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: whoami}
spec:
  selector:
    matchLabels: {app: whoami}
  template:
    metadata:
      labels: {app: whoami}
    spec:
      serviceAccountName: whoami
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: whoami
          image: ghcr.io/spiffe/spire-agent:1.15.3 # only as a client of the Workload API
          command: [/opt/spire/bin/spire-agent, api, watch, -socketPath=/run/spiffe/agent.sock]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: workload-api, mountPath: /run/spiffe, readOnly: true}
      volumes:
        - name: workload-api
          csi: {driver: csi.spiffe.io, readOnly: true}
