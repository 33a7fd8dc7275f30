# Where hosts may be built. docs/clouds/ has each cloud's class and permissions.
apiVersion: solar.opendefense.cloud/v1alpha1
kind: AgentHostClass
metadata: {name: aws-eu}
spec:
  allowedNamespaces: [team-a]
  credentialsSecretRef: {name: aws} # in legation-system
  aws:
    region: eu-central-1
    subnetID: subnet-0a1b2c3d4e5f6a7b8
    securityGroupIDs: [sg-0a1b2c3d4e5f6a7b8]
