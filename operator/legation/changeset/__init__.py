"""Validating, previewing and applying the steps of a ClusterChange, on the hub or on an agent."""
