# A vendor's agent, from a Helm repository.
# Whoever may read a run sees its values, so they only name the Secret on the cluster that has the API key.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: install-vendor-agent}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - helmUpgrade:
          release: vendor-agent
          namespace: vendor-agent
          repository: https://charts.example.com
          chart: vendor-agent
          version: 1.4.0
          values:
            clusterName: shop
            endpoint: https://intake.example.com
            existingSecret: vendor-agent-key
