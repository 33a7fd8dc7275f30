"""Azure: hosts, and its container registry."""
