# gcloud iam roles create legation --project PROJECT --file gcp-role.yaml
title: Legation
includedPermissions:
  - compute.disks.create
  - compute.disks.delete
  - compute.disks.get
  - compute.disks.list
  - compute.disks.setLabels
  - compute.firewalls.create
  - compute.firewalls.delete
  - compute.firewalls.get
  - compute.firewalls.list
  - compute.globalOperations.list
  - compute.instances.create
  - compute.instances.delete
  - compute.instances.get
  - compute.instances.getSerialPortOutput
  - compute.instances.list
  - compute.instances.setLabels
  - compute.instances.setMetadata
  - compute.instances.setTags
  - compute.machineTypes.get
  - compute.networks.updatePolicy
  - compute.routers.list
  - compute.routes.list
  - compute.subnetworks.get
  - compute.subnetworks.use
  - compute.zoneOperations.list
  - compute.zones.get
  # Only with nat:
  - compute.regionOperations.list
  - compute.routers.create
  - compute.routers.delete
  - compute.routers.get
  # Only with serviceAccount:
  - compute.instances.setServiceAccount
  # Only with clusters:
  - container.clusters.get
