# Removes the store, and then the External Secrets Operator.
# Its CRDs go too, and with them every ExternalSecret and the Secrets that those own.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: remove-external-secrets}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - delete:
          manifests:
            - apiVersion: external-secrets.io/v1
              kind: ClusterSecretStore
              metadata: {name: vault}
            - apiVersion: v1
              kind: ServiceAccount
              metadata: {name: store-reader, namespace: external-secrets}
      - helmUninstall: {release: external-secrets, namespace: external-secrets}
