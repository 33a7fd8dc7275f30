"""Turns a kubeconfig's user into the credential of each request: inline, from files, from a plugin or by OIDC."""
