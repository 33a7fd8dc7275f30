# An application that goes to the canaries first, and to the other clusters only once it is healthy there.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: ComponentVersion
metadata:
  name: shop-v1-0-0
spec:
  componentRef: {name: shop}
  tag: 1.0.0
  resources:
    chart: {repository: registry.example.com/charts/shop, tag: 1.0.0, insecure: false}
  entrypoint: {resourceName: chart, type: helm}
---
apiVersion: solar.opendefense.cloud/v1alpha1
kind: Release
metadata:
  name: shop
spec:
  componentVersionRef: {name: shop-v1-0-0}
  targetNamespace: shop
  values: {currency: EUR}
  valuesFromTarget:
    - {path: cluster, fieldPath: metadata.name}
  rollout:
    stages:
      - name: canary
        targetSelector: {matchLabels: {ring: canary}}
        # soak: 30m                         # healthy for this long before the next stage
---
apiVersion: solar.opendefense.cloud/v1alpha1
kind: Profile
metadata:
  name: shop
spec:
  releaseRef: {name: shop}
  targetSelector: {}
