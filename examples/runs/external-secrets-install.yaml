# The External Secrets Operator, and a store that logs in to Vault as a ServiceAccount.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: install-external-secrets}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - helmUpgrade:
          release: external-secrets
          namespace: external-secrets
          chart: oci://registry.example.com/charts/external-secrets # your mirror of the chart
          version: 0.16.2
          values: {installCRDs: true}
          wait: true # its webhook must be up before the store is applied
      - apply:
          manifests:
            - apiVersion: v1
              kind: ServiceAccount
              metadata: {name: store-reader, namespace: external-secrets}
            - apiVersion: external-secrets.io/v1
              kind: ClusterSecretStore
              metadata: {name: vault}
              spec:
                conditions:
                  - namespaces: [shop-prod]
                provider:
                  vault:
                    server: https://vault.example.com
                    path: shop
                    version: v2
                    auth:
                      kubernetes:
                        mountPath: kubernetes
                        role: shop
                        serviceAccountRef: {name: store-reader, namespace: external-secrets}
