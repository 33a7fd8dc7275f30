# Removes the ServiceAccount and its rights. The namespace stays.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: remove-service-account}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - delete:
          manifests:
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: RoleBinding
              metadata: {name: deployer, namespace: shop-prod}
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: Role
              metadata: {name: deployer, namespace: shop-prod}
            - apiVersion: v1
              kind: ServiceAccount
              metadata: {name: deployer, namespace: shop-prod}
