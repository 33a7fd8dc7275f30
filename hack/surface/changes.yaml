# How the public surface differs from released.json, other than by growing. Each key is a line that the check printed,
# without its last bracket. See docs/stability.md.

# Deliberate breaks, each with words from its upgrade step in CHANGELOG.md.
breaks:
  'values > legation > worker > egress > to: default went from [{"ipBlock": {"cidr": "0.0.0.0/0"}}] to []':
    Set `worker.egress.to`
  'command > legation > change > seal > --key: default went from none to ""': Run `change seal` without `--key`
  'command > legation > revoke > host > --timeout: default went from 900 to none': Call `legation revoke` in a script
  'command > legation > revoke > target > --timeout: default went from 900 to none': Call `legation revoke` in a script
  'command > legation > target > join > --agent-namespace: default went from "legation-agent" to none':
    Give `target join --sealed` an `--agent-namespace`

# Changes that the check cannot judge, each with why nothing that worked stops working.
compatible:
  'python > legation.api.registry > Registry > status: annotation went from "Status" to "RegistryStatus"':
    RegistryStatus is a Status.
  'values > legation-spire > nodeSelector: default went from {} to {"kubernetes.io/os": "linux"}':
    Its images run only on Linux.
  ? 'crd > ComponentVersion > v1alpha1 > spec > resources > *: new rule self.repository.matches(''^https?://'') == has(self.chart)'
  : Neither a URL nor `chart` was allowed before.
  ? 'crd > ComponentVersion > v1alpha1 > spec > resources > * > repository: pattern went from "^(oci://)?([a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*|\\[[0-9a-fA-F:.]+\\])(:[0-9]{1,5})?/[a-z0-9]+((\\.|_|__|-+)[a-z0-9]+)*(/[a-z0-9]+((\\.|_|__|-+)[a-z0-9]+)*)*$" to "^((oci://)?([a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*|\\[[0-9a-fA-F:.]+\\])(:[0-9]{1,5})?/[a-z0-9]+((\\.|_|__|-+)[a-z0-9]+)*(/[a-z0-9]+((\\.|_|__|-+)[a-z0-9]+)*)*|https?://([a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?(\\.[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?)*|\\[[0-9a-fA-F:.]+\\])(:[0-9]{1,5})?(/[-a-zA-Z0-9._~%+]*)*)$"'
  : It only allows more.
  ? 'python > legation.api.release > Release > status: annotation went from "Status" to "ReleaseStatus"'
  : ReleaseStatus is a Status.
  ? 'crd > AgentRun > v1alpha1 > spec: new rule self.?approval.orValue('''') != ''AfterCheck'' || !self.?kubernetes.?steps.hasValue()'
  : It concerns only new fields.
  ? 'crd > AgentRun > v1alpha1 > spec > ansible: new rule !(has(self.hosts) && has(self.inventory))'
  : It holds wherever `hosts` is given and the new fields are not.
  ? 'crd > AgentRun > v1alpha1 > spec > ansible: new rule has(self.hosts) || !has(self.playbook) || self.?inventory.?inline.hasValue()'
  : It holds wherever `hosts` is given and the new fields are not.
  ? 'crd > AgentRun > v1alpha1 > spec > ansible: new rule has(self.hosts) || size(self.?groups.orValue({})) == 0'
  : It holds wherever `hosts` is given and the new fields are not.
  ? 'crd > AgentRun > v1alpha1 > spec > ansible > configMapRef: new rule has(self.path) || size(self.?continuedIn.orValue([])) == 0'
  : It concerns only new fields.
  ? 'crd > AgentRun > v1alpha1 > spec > kubernetes: new rule !has(self.steps) || !(self.?diff.orValue(false) || self.?verbosity.orValue(0) > 0 || size(self.?tags.orValue([])) + size(self.?skipTags.orValue([])) > 0 || has(self.vaultSecretRef) || size(self.?varsFromSecrets.orValue([])) > 0)'
  : It concerns only new fields.
  ? 'crd > AgentRun > v1alpha1 > spec > kubernetes > configMapRef: new rule has(self.path) || size(self.?continuedIn.orValue([])) == 0'
  : It concerns only new fields.
