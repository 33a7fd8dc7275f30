"""Flux in the sandbox. `launch` starts its real controllers when they are on PATH; the rest is the stand-in.

The stand-in has the decisions of source-controller (`source`) and helm-controller (`release`, `plan`, `actions`), and
leaves the work to real Helm, crane and Kustomize. docs/flux.md says where it differs.
"""
