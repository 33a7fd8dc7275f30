# Takes the group's view of the cluster away.
# For `kubectl create`. To keep it in Git for Flux or Argo CD, add spec.runAt.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentRun
metadata: {name: remove-group-binding}
spec:
  kubernetes:
    targetRef: {name: shop}
    steps:
      - delete:
          manifests:
            - apiVersion: rbac.authorization.k8s.io/v1
              kind: ClusterRoleBinding
              metadata: {name: shop-viewers}
