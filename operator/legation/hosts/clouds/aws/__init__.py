"""AWS: hosts, and ECR."""
