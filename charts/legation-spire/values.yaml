# -- Required. The same as the operator's `spire.trustDomain`. It is in every SPIFFE ID, and cannot be changed later.
trustDomain: ""

operator:
  # -- The operator's ServiceAccount in this namespace, which has the name of its release. It may restart the server.
  serviceAccount: legation

image:
  # -- Legation's image, for the container that keeps the operator's admin identity. `make images push` prints it.
  repository: legation
  # -- Defaults to the chart's appVersion.
  tag: ""
  # -- A `sha256:` digest, which takes the tag's place.
  digest: ""
  # -- Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# -- Pull Secrets in this namespace, each as `{name: ...}`.
imagePullSecrets: []

server:
  image:
    # -- The SPIRE server's image.
    repository: ghcr.io/spiffe/spire-server
    # -- Use 1.15.2 or later.
    tag: 1.15.3
    # -- A `sha256:` digest, which takes the tag's place.
    digest: ""
    # -- Always, IfNotPresent or Never.
    pullPolicy: IfNotPresent
  # -- The life of each signing key. Keep it at six times `agentTTL` or more.
  caTTL: 168h
  # -- The life of a SPIRE agent's own SVID. A host outlasts an outage of the server only while its SVID does.
  agentTTL: 24h
  # -- Limit attestations to one a second from each address. Nodes behind one NAT or proxy share that.
  attestationRateLimit: true
  # -- More HCL for the `plugins` block, such as an UpstreamAuthority. `${NAME}` is a variable from `extraEnv`.
  extraPlugins: ""
  # -- debug, info, warning or error.
  logLevel: info
  # -- More environment variables, such as cloud credentials from a Secret.
  extraEnv: []
  # -- More volumes for the pod.
  extraVolumes: []
  # -- Where the server mounts them.
  extraVolumeMounts: []
  # -- The server's requests and limits.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

keeper:
  # -- The requests and limits of the container from Legation's image.
  resources:
    requests: {cpu: 5m, memory: 96Mi}
    limits: {memory: 256Mi}

hub:
  # -- Let the agents of the hub's own cluster attest, as the cluster `hub`.
  enabled: true
  # -- The namespace of legation-spire-agent there.
  namespace: legation-spire-agent
  # -- Its ServiceAccount.
  serviceAccount: legation-spire-agent

attestors:
  aws:
    # -- Load aws_iid. The server needs AWS credentials with ec2:DescribeInstances.
    enabled: false
    # -- The name of a role to assume in each instance's account.
    assumeRole: ""
    # -- That role's partition: aws, aws-cn or aws-us-gov.
    partition: aws
    # -- Do not check that the root volume was attached at launch.
    skipBlockDevice: false
    # -- Also make selectors from the instance profile, which needs iam:GetInstanceProfile. Legation uses none.
    instanceProfileSelectors: false
  azure:
    # -- Load azure_imds. The server needs Azure credentials that can read the VMs and their networks.
    enabled: false
    # -- Each tenant's domain, with the list of its subscription IDs that may attest. An empty list allows all.
    tenants: {}
  gcp:
    # -- Load gcp_iit. The server needs no Google credentials.
    enabled: false
    # -- The IDs of the projects whose VMs may attest.
    projects: []

persistence:
  # -- The size of the claim for the database and the signing keys.
  size: 1Gi
  # -- Its storage class. Defaults to the cluster's.
  storageClass: ""
  # -- A claim of your own, to use in its place.
  existingClaim: ""
  # -- A folder on the node, to use in its place. Pin the pod to that node with `nodeSelector`.
  hostPath: ""

service:
  # -- ClusterIP, NodePort or LoadBalancer. The port is 8081.
  type: ClusterIP
  # -- Annotations for the Service.
  annotations: {}
  # -- A fixed node port. With 0, Kubernetes picks one.
  nodePort: 0
ingress:
  # -- Make an Ingress. Its controller must pass TLS through.
  enabled: false
  # -- The host name.
  host: ""
  # -- The IngressClass.
  className: ""
  # -- Annotations, which must include your controller's switch for TLS passthrough.
  annotations:
    nginx.ingress.kubernetes.io/ssl-passthrough: "true"
route:
  # -- Make an OpenShift Route that passes TLS through.
  enabled: false
  # -- The host name. Defaults to one that OpenShift picks.
  host: ""
  # -- Annotations for the Route.
  annotations: {}

oidc:
  # -- Serve an OIDC discovery document and the keys of JWT-SVIDs.
  enabled: false
  # -- The public host name. JWT-SVIDs get the issuer `https://HOST`.
  host: ""
  image:
    # -- The discovery provider's image.
    repository: ghcr.io/spiffe/oidc-discovery-provider
    # -- Keep it the same as the server's.
    tag: 1.15.3
    # -- A `sha256:` digest, which takes the tag's place.
    digest: ""
    # -- Always, IfNotPresent or Never.
    pullPolicy: IfNotPresent
  # -- The provider's requests and limits.
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 128Mi}
  ingress:
    # -- Make an Ingress that ends TLS. The provider's Service speaks plain HTTP.
    enabled: false
    # -- The IngressClass.
    className: ""
    # -- Annotations for the Ingress.
    annotations: {}
    # -- A TLS Secret with a publicly trusted certificate for the host name.
    existingSecret: ""

serviceAccount:
  # -- Annotations for the server's ServiceAccount, such as the cloud role that it takes.
  annotations: {}
# -- The user and group of every container. Left out where OpenShift assigns them, unless the data is on a hostPath.
runAsUser: 1000
# -- Annotations for the pod.
podAnnotations: {}
# -- Labels for the pod.
podLabels: {}
# -- Where the pod may run.
nodeSelector:
  kubernetes.io/os: linux
# -- The taints that it tolerates.
tolerations: []
# -- Its priority class.
priorityClassName: ""
