# A registry for the rendered charts, and one remote cluster.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: Registry
metadata:
  name: deploy
spec:
  hostname: registry.example.com
  plainHTTP: false
  # solarSecretRef: {name: registry-push}   # the hub's login, unless pushing is anonymous
  targetPullSecretName: regcred             # a Secret of type kubernetes.io/dockerconfigjson on the target cluster
  # targetPullSecretRef: {name: pull-2}     # a new login for that Secret, which the hub delivers
---
apiVersion: solar.opendefense.cloud/v1alpha1
kind: Target
metadata:
  name: cluster-1
  labels: {env: prod}
spec:
  renderRegistryRef: {name: deploy}
  # fluxServiceAccount: legation            # for Flux with multi-tenancy on, as on AKS
  userdata: {region: eu}
