apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {name: legation}
spec:
  interval: 1h
  url: oci://registry.example.com/team/charts/legation
  ref: {tag: 0.1.0}
  layerSelector: {mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip, operation: copy}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: legation}
spec:
  interval: 1h
  releaseName: legation
  targetNamespace: legation-system
  chartRef: {kind: OCIRepository, name: legation}
  # Without a strategy, Flux gives up after one failure, such as an image that is not there yet.
  install:
    createNamespace: true
    strategy: {name: RetryOnFailure, retryInterval: 1m}
  upgrade:
    strategy: {name: RetryOnFailure, retryInterval: 1m}
  values:
    image: {repository: registry.example.com/team/legation} # or the values that `make images push` prints
    controller:
      agent: {apiserverURL: "https://hub.example.com:6443"}
    gateway: # only for hosts and runs
      url: https://legation.example.com
      service: {type: LoadBalancer}
