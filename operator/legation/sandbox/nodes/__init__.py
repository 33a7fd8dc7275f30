"""The sandbox with nodes: each cluster has a real kubelet and container runtime, in Linux namespaces of its own."""
