# Only the Flux Kustomizations, which apply the operator's folder and then the other two.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - sync.yaml
