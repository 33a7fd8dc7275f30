# Ends the impersonation, and the rights of the user who was impersonated.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: remove-impersonation}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - delete:
          manifests:
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: ClusterRoleBinding
              metadata: {name: impersonate-shop-operator}
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: ClusterRole
              metadata: {name: impersonate-shop-operator}
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: ClusterRoleBinding
              metadata: {name: shop-operator}
