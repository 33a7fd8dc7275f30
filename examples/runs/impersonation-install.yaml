# Lets those on call act as one named user, with `kubectl --as`, and lets that user edit every namespace.
# The cluster's audit log records both names.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: install-impersonation}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - apply:
          manifests:
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: ClusterRole
              metadata: {name: impersonate-shop-operator}
              rules:
                - apiGroups: [""]
                  resources: [users]
                  resourceNames: [shop-operator@example.com] # without this, it would be any user
                  verbs: [impersonate]
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: ClusterRoleBinding
              metadata: {name: impersonate-shop-operator}
              roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: impersonate-shop-operator}
              subjects:
                - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: on-call@example.com}
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: ClusterRoleBinding
              metadata: {name: shop-operator}
              roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
              subjects:
                - {apiGroup: rbac.authorization.k8s.io, kind: User, name: shop-operator@example.com}
