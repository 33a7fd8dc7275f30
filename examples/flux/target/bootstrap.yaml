# What `legation target join cluster-1 -n team-a --no-key` prints. It needs two Secrets in flux-system:
# legation.delivery-key, which --key-only prints, and regcred, of type kubernetes.io/dockerconfigjson.
apiVersion: v1
kind: ConfigMap
metadata:
  name: legation.joined-target
  annotations:
    helm.sh/resource-policy: keep
  namespace: flux-system
immutable: true
data:
  bootstrap-cluster-1: '{}'
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: legation.bootstrap-cluster-1
  namespace: flux-system
spec:
  interval: 1m
  url: oci://registry.example.com/team-a/bootstrap-cluster-1
  ref:
    semver: '>=0.0.0'
  layerSelector:
    mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip
    operation: copy
  secretRef:
    name: regcred
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: legation.bootstrap
  namespace: flux-system
spec:
  interval: 10m
  releaseName: legation.bootstrap
  chartRef:
    kind: OCIRepository
    name: legation.bootstrap-cluster-1
  install:
    strategy:
      name: RetryOnFailure
      retryInterval: 20s
    disableWait: true
  upgrade:
    strategy:
      name: RetryOnFailure
      retryInterval: 20s
    disableWait: true
  uninstall:
    disableWait: true
  driftDetection:
    mode: enabled
  valuesFrom:
  - kind: ConfigMap
    name: legation.joined-target
    valuesKey: bootstrap-cluster-1
  - kind: Secret
    name: legation.delivery-key
    valuesKey: values.yaml
    optional: true
