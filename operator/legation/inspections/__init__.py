"""Reads of a cluster that its own agent answers."""
