# What only administrators may write.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - team-a.yaml
  - delivery.yaml
