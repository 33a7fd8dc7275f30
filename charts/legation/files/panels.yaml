# The dashboard's panels, three to a row. The chart fills in $job.
- title: Replicas that lead
  expr: sum(legation_leader{job="$job"})
  legend: leaders
- title: Silent cluster agents
  expr: sum(1 - max by (namespace, target) (legation_target_connected{job="$job"}))
  legend: silent
- title: Hosts
  expr: max by (phase) (legation_hosts{job="$job"})
  legend: "{{phase}}"
- title: Targets on which a Release has failed
  expr: max by (namespace, release) (legation_release_targets{job="$job", state="failed"}) > 0
  legend: "{{namespace}}/{{release}}"
- title: Rollouts
  expr: count by (phase) (max by (namespace, release, phase) (legation_rollout_phase{job="$job"}))
  legend: "{{phase}}"
- title: Targets that await a revision
  expr: >-
    max by (namespace, release) (legation_release_targets{job="$job", state="total"})
    - max by (namespace, release) (legation_release_targets{job="$job", state="updated"}) > 0
  legend: "{{namespace}}/{{release}}"
- title: Time left on the ten tokens that end first
  expr: bottomk(10, max by (namespace, target) (legation_token_expiration_timestamp_seconds{job="$job"}) - time())
  legend: "{{namespace}}/{{target}}"
  unit: s
- title: Time left on certificates
  expr: max by (certificate) (legation_certificate_expiration_timestamp_seconds{job="$job"}) - time()
  legend: "{{certificate}}"
  unit: s
- title: Older tokens that await proof
  expr: max by (namespace, target) (legation_previous_tokens{job="$job"}) > 0
  legend: "{{namespace}}/{{target}}"
- title: Agents that lack the present trust
  expr: max by (kind) (legation_agents_behind{job="$job"} and on (instance) legation_leader{job="$job"} == 1)
  legend: "{{kind}}"
- title: VMs
  expr: sum by (cloud, class) (rate(legation_host_vm_seconds_total{job="$job"}[5m]))
  legend: "{{cloud}} {{class}}"
- title: Leaks found since the pods started
  expr: sum by (cloud, kind) (legation_leaks_found_total{job="$job"})
  legend: "{{cloud}} {{kind}}"
- title: Runs ended in the hour before
  expr: sum by (phase) (increase(legation_runs_total{job="$job"}[1h]))
  legend: "{{phase}}"
- title: Work waiting
  expr: max by (queue) (legation_queue_depth{job="$job"} and on (instance) legation_leader{job="$job"} == 1)
  legend: "{{queue}}"
- title: Failed reconciles
  expr: sum by (queue) (rate(legation_reconciles_total{job="$job", result="error"}[5m]))
  legend: "{{queue}}"
  unit: ops
- title: Requests to the API server
  expr: sum by (code) (rate(legation_api_requests_total{job="$job"}[5m]))
  legend: "{{code}}"
  unit: reqps
- title: Requests to the gateway
  expr: sum by (code) (rate(legation_gateway_requests_total{job="$job"}[5m]))
  legend: "{{code}}"
  unit: reqps
- title: Memory
  expr: process_resident_memory_bytes{job="$job"}
  legend: "{{instance}}"
  unit: bytes
