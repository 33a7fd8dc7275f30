apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: legation-operator, namespace: flux-system}
spec:
  interval: 1h
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./clusters/hub/legation/operator
  prune: true
  wait: true # what follows needs the CRDs and the webhook
  timeout: 10m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: legation-platform, namespace: flux-system}
spec:
  dependsOn: [{name: legation-operator}]
  interval: 10m
  retryInterval: 1m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./clusters/hub/legation/platform
  prune: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: legation-classes, namespace: flux-system}
spec:
  dependsOn: [{name: legation-operator}]
  interval: 10m
  retryInterval: 1m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./clusters/hub/legation/classes
  prune: true
