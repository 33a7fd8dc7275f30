"""Two Protocols, and adapters for each cloud. Each SDK is imported here only, on first use.

A cloud's package has `hosts.connect(section, credentials, installation) -> Provider` and
`registry.connect(identity, credentials) -> RegistryProvider`. They are apart because a registry login needs little of
an SDK. `credentials` is the data of an administrator's Secret, or None for the operator's own workload identity.
"""
