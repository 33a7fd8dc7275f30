"""Whether an agent may be handed a cluster's administrator token. No I/O."""

from collections.abc import Mapping

from legation.api import conditions
from legation.api.host import AgentHost
from legation.api.target import Access
from legation.errors import Blocked, Stalled, Waiting
from legation.hub.heartbeats import Heartbeat
from legation.hub.host_records import HostRecord
from legation.protocol import work
from legation.reasons import Reason

ON_PREMISES = "The cluster is on-premises, which is work for the hub's worker."


def other_cloud(own: str, wanted: str) -> Blocked | None:
    return Stalled(Reason.OTHER_CLOUD, f"It is in {own}, and the cluster in {wanted}.") if own != wanted else None


def as_shown(host: AgentHost, access: Access, clouds: Mapping[str, str]) -> str | None:
    """For people, from the host's status and each class's cloud. The hub itself goes by its records."""
    if access.managed is None:
        return ON_PREMISES
    if (problem := obstacle(host, None, None)) and problem.reason != Reason.NOT_ONLINE:
        return str(problem)
    own, wanted = (
        clouds.get(name or "", "a missing class") for name in (host.spec.class_name, access.managed.class_name)
    )
    if problem := other_cloud(own, wanted):
        return str(problem)
    if (
        (shown := host.status.condition(conditions.KUBERNETES_READY))
        and not shown.holds
        and shown.reason != Reason.NOT_ONLINE
    ):
        return shown.message
    return None if shown and shown.holds and host.status.phase == "Online" else f"It is {host.status.phase or 'new'}."


def obstacle(host: AgentHost, record: HostRecord | None, heartbeat: Heartbeat | None) -> Blocked | None:
    """What is missing, whichever the cluster. Our record, and never the agent's word, says that we built its VM."""
    if host.class_key is None:
        return Stalled(Reason.SELF_HOSTED, "The operator did not build its machine.")
    if not host.spec.allow_kubernetes_work:
        return Stalled(Reason.NOT_ALLOWED, "Its spec.allowKubernetesWork is off.")
    if record is None or (machine := record.machine) is None or machine.ends_by is not None:
        return Waiting(Reason.NOT_ONLINE, "It has no VM.")
    if machine.template.identity == "EnrolmentCode":
        return Stalled(Reason.NOT_ATTESTED, "It does not attest through SPIRE; switch that on, and stop and start it.")
    if machine.kubernetes is None:
        cause = machine.kubernetes_off or "allowKubernetesWork was off when it started"
        return Stalled(Reason.OFF_FOR_THIS_START, f"Kubernetes work is off until it is stopped and started: {cause}.")
    if heartbeat is None or record.agent is None or not record.agent.attested:
        return Waiting(Reason.NOT_ONLINE, "Its agent has not attested yet.")
    if work.KUBERNETES not in heartbeat.report.job_types:
        return Stalled(
            Reason.UNSUPPORTED, f"Its agent does not support {work.KUBERNETES}; give it a newer AgentRelease."
        )
    if work.RUN_ACCOUNTS not in heartbeat.report.job_types:
        return Stalled(
            Reason.UNSUPPORTED, "Its agent would hand the cloud's token to the run; give it a newer AgentRelease."
        )
    verdict = heartbeat.report.verdict
    if verdict.subject != machine.kubernetes.signer.vouching_for(machine.kubernetes.image):
        return Waiting(Reason.VERIFYING, "It has not reported on the Kubernetes image's signature yet.")
    if not verdict.passed:
        return Stalled(Reason.IMAGE_UNVERIFIED, f"The Kubernetes image's signature did not verify: {verdict.error}")
    return None
