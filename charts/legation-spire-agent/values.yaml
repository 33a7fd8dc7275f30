spire:
  # -- The server's trust domain. The hub sets it for a Target.
  trustDomain: ""
  # -- The server, as HOST:PORT. The hub sets it for a Target. With `hub.enabled`, defaults to the server's Service.
  serverAddress: ""
  # -- This cluster's name in the server's k8s_psat list. The hub sets it for a Target.
  clusterName: ""
  # -- The server's CA certificates, in PEM. The hub sets them for a Target, and keeps them current.
  trustBundle: ""

hub:
  # -- This is the hub's own cluster: its name is `hub`, and legation-spire supplies the trust bundle.
  enabled: false
  server:
    # -- The namespace of legation-spire.
    namespace: legation-system
    # -- The server's ServiceAccount, which like its Service has the name of its release.
    serviceAccount: legation-spire

image:
  # -- The SPIRE agent's image.
  repository: ghcr.io/spiffe/spire-agent
  # -- No newer than the server's.
  tag: 1.15.3
  # -- A `sha256:` digest, which takes the tag's place.
  digest: ""
  # -- Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# -- Pull Secrets in the agent's namespace, each as `{name: ...}`.
imagePullSecrets: []

# -- The agent's ServiceAccount. The server admits it by namespace and name.
serviceAccount: legation-spire-agent
reviewer:
  # -- Make `legation-spire-reviewer`, whose token lets the server check this cluster's agents. Not made in the hub.
  enabled: true
socket:
  # -- The folder on each node for the Workload API's socket, `agent.sock`.
  hostPath: /run/legation-spire
csi:
  # -- Run SPIFFE's CSI driver on each node, so that a workload gets the socket without a hostPath of its own.
  enabled: false
  # -- The driver's name, which workloads give in their volume. Change it if the cluster has this driver already.
  driverName: csi.spiffe.io
  # -- The kubelet's own folder on each node.
  kubeletPath: /var/lib/kubelet
  image:
    # -- The driver's image.
    repository: ghcr.io/spiffe/spiffe-csi-driver
    # -- Its version.
    tag: 0.2.12
    # -- A `sha256:` digest, which takes the tag's place.
    digest: ""
    # -- Always, IfNotPresent or Never.
    pullPolicy: IfNotPresent
  registrar:
    image:
      # -- The image that registers the driver with the kubelet.
      repository: registry.k8s.io/sig-storage/csi-node-driver-registrar
      # -- Its version.
      tag: v2.17.0
      # -- A `sha256:` digest, which takes the tag's place.
      digest: ""
      # -- Always, IfNotPresent or Never.
      pullPolicy: IfNotPresent
  # -- The requests and limits of each of the two containers.
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 128Mi}
kubelet:
  # -- The kubelet's secure port, which the agent reaches on the node's loopback address.
  port: 10250
  # -- Check the kubelet's certificate against the cluster's CA. Many kubelets sign their own.
  verify: false
  # -- Grant nodes/proxy, which kubelets without fine-grained authorization need. Always granted before Kubernetes 1.33.
  nodeProxy: false
health:
  # -- The port for the probes, on the node's loopback address.
  port: 9988
openshift:
  # -- Make SecurityContextConstraints for the agent's ServiceAccount.
  enabled: false

# -- debug, info, warning or error.
logLevel: info
# -- More environment variables, such as HTTPS_PROXY and NO_PROXY.
extraEnv: []
# -- The container's requests and limits.
resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 512Mi}
# -- Annotations for the pods.
podAnnotations: {}
# -- Labels for the pods.
podLabels: {}
# -- The nodes that get an agent.
nodeSelector:
  kubernetes.io/os: linux
# -- The taints that it tolerates: all, since a workload on a node without an agent gets no identity.
tolerations:
  - operator: Exists
# -- Its priority class.
priorityClassName: ""
