# Removes the vendor's agent. Its namespace and the Secret with its key stay.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: remove-vendor-agent}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - helmUninstall: {release: vendor-agent, namespace: vendor-agent}
