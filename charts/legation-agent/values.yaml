image:
  # -- The image's repository. `make images push` prints the value to use.
  repository: legation
  # -- Defaults to the chart's appVersion.
  tag: ""
  # -- A `sha256:` digest, which takes the tag's place.
  digest: ""
  # -- Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# -- Pull Secrets in the agent's namespace, each as `{name: ...}`.
imagePullSecrets: []

apiserverKubeconfig:
  # -- The credential, plain or sealed. The hub sets it for an annotated Release. With none, the agent runs standalone.
  content: ""
  # -- A Secret of your own, in the agent's namespace, to use in its place.
  existingSecret: ""
  # -- The key in that Secret.
  key: kubeconfig
# -- The Secret from `legation target join --sealed`, whose `key` and `target` open a sealed credential.
recipientSecret: legation-recipient

target:
  # -- The Target's namespace on the hub. A kubeconfig from the hub names it; so may your own, in its context.
  namespace: ""
  # -- The Target's name. A kubeconfig from the hub names it.
  name: ""

inspect:
  # -- The namespaces in which the hub's users may read objects, events and logs through this agent, but never Secrets. Empty is off.
  namespaces: []
changes:
  # -- The namespaces in which this agent previews and carries out ClusterChanges. Empty is off.
  namespaces: []
  # -- Allow only restarting and scaling Deployments and StatefulSets.
  restartAndScaleOnly: false

# -- The heartbeat, from 1s to 1h. Changes are reported at once.
reportInterval: 60s
# -- Report which ServiceAccounts have pods, for WorkloadIdentities. The agent may then list every pod.
reportWorkloads: true
# -- debug, info, warning or error.
logLevel: info
# -- More environment variables, such as HTTPS_PROXY and NO_PROXY.
extraEnv: []
# -- The container's requests and limits.
resources:
  requests: {cpu: 10m, memory: 96Mi}
  limits: {memory: 512Mi}
# -- Annotations for the pod.
podAnnotations: {}
# -- Labels for the pod.
podLabels: {}
# -- Where the pod may run, among the Linux nodes.
nodeSelector: {}
# -- The taints that it tolerates.
tolerations: []
# -- Its priority class.
priorityClassName: ""
