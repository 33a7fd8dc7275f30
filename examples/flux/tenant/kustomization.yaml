# The tenant's own repository. ClusterChanges do not belong here, and an AgentRun needs runAt; see ../README.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: team-a
resources:
  - targets.yaml
  - hosts.yaml
