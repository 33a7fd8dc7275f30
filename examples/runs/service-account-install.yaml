# A ServiceAccount that may roll out Deployments in one namespace, which is created if need be.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: install-service-account}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - apply:
          manifests:
            - apiVersion: v1
              kind: Namespace
              metadata: {name: shop-prod}
            - apiVersion: v1
              kind: ServiceAccount
              metadata: {name: deployer, namespace: shop-prod}
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: Role
              metadata: {name: deployer, namespace: shop-prod}
              rules:
                - apiGroups: [apps]
                  resources: [deployments]
                  verbs: [get, list, watch, patch]
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: RoleBinding
              metadata: {name: deployer, namespace: shop-prod}
              roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer}
              subjects:
                - {kind: ServiceAccount, name: deployer, namespace: shop-prod}
