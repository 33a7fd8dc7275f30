# Lets a group from the cluster's identity provider view every namespace.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: install-group-binding}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - apply:
          manifests:
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: ClusterRoleBinding
              metadata: {name: shop-viewers}
              roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
              subjects:
                - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: shop-viewers@example.com}
