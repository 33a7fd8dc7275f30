# Only host classes. Flux applies a kind whose name ends in Class first, and nothing else until it is Ready.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - class.yaml
