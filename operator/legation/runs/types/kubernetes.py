"""Runs of steps or a playbook against a Target's cluster, as its administrator."""

import contextlib
import logging
from datetime import datetime, timedelta

from legation.admission.refusals import BadRequestError, ForbiddenError
from legation.api import keys, login
from legation.api.base import Json
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass, ManagedCluster, Network
from legation.api.login import Login
from legation.api.run import AgentRun
from legation.api.steps import Step
from legation.api.target import Access, ManagedRef
from legation.errors import Blocked, Failure, Stalled, Waiting
from legation.hub import eligibility
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.hub.dispatch import HostAvailability
from legation.hub.run_records import Cluster, RunRecord
from legation.kube.remote import Remote
from legation.protocol import run_account, work
from legation.protocol.work import Credentials
from legation.reasons import Reason
from legation.runs import secrets
from legation.runs.settings import RunSettings
from legation.runs.types.base import RunType

log = logging.getLogger(__name__)

_FIRST_VERDICT = timedelta(minutes=2)


class KubernetesRuns(RunType):
    falls_back_to_worker = True

    def __init__(self, hub: Hub, settings: RunSettings, hosts: HostAvailability) -> None:
        super().__init__(hub)
        self._settings = settings
        self._hosts = hosts

    def matches(self, run: AgentRun) -> bool:
        return run.spec.kubernetes is not None

    async def admit(self, author: Author, run: AgentRun) -> None:
        for number, step in enumerate(_steps(run)):
            _check_step(author, number, step)
        if (target := run.target_key) and not await author.may_administer(target):
            raise ForbiddenError(
                f"this run acts as the cluster's administrator, so {author.name} needs the verb "
                f"{keys.ADMINISTER_VERB} on Target {'/'.join(target)}; "
                "an administrator can bind the chart's target-administrator ClusterRole"
            )

    def choose_agent(self, run: AgentRun) -> tuple[str | None, str]:
        access = self._access(run)
        name = chosen.name if (chosen := run.spec.agent_host_ref or access.executor_ref) else None
        if not access.managed:
            return name if self._settings.worker_serves(run) else None, eligibility.ON_PREMISES
        return name, "The Target has no access.executorRef."

    async def job(self, run: AgentRun, record: RunRecord) -> tuple[Json, Credentials]:
        booked = record.cluster or Cluster()
        host = self._hub.host_records.get(record.agent_id) if record.agent_id else None
        found = await self._login(run, booked, host.machine.template.network if host and host.machine else None)
        credentials = Credentials(ca=found.ca, **{"cloud_token" if booked.managed else "token": found.token})
        return {"type": work.KUBERNETES, "steps": _steps(run), "endpoint": found.server}, credentials

    def obstacle(self, run: AgentRun, record: RunRecord, now: datetime) -> Blocked | None:
        if (host := self._hub.cache.hosts.get(record.host_key)) is None:
            return Waiting(Reason.NOT_ONLINE, "It does not exist.")
        if problem := self.lasting_obstacle(run, host):
            return problem
        host_record = self._hub.host_records.get(host.agent_id)
        machine, heartbeat = (
            (host_record.machine, self._hub.heartbeats.of(host_record)) if host_record else (None, None)
        )
        problem = eligibility.obstacle(host, host_record, heartbeat)
        if host.status.phase != "Online":
            coming = False
            with contextlib.suppress(Blocked):
                coming = host.status.phase not in ("Offline", "Draining") and self._hosts.is_up_within(host, now, now)
            coming = coming and not (heartbeat and heartbeat.report.runner_error)
            hopeful = coming and (problem is None or problem.reason in (Reason.NOT_ONLINE, Reason.VERIFYING))
            return Waiting(Reason.STARTING if hopeful else Reason.NOT_ONLINE, f"It is {host.status.phase or 'new'}.")
        if (
            problem
            and problem.reason == Reason.VERIFYING
            and machine
            and now < (machine.online_at or now) + _FIRST_VERDICT
        ):
            return Waiting(Reason.STARTING, str(problem))
        if not problem and heartbeat and run.spec.has_playbook and work.PROJECTS not in heartbeat.report.job_types:
            return Stalled(Reason.UNSUPPORTED, "Its agent runs only steps; give it a newer AgentRelease.")
        # Its class may have been changed since its VM was built.
        return problem or (self._other_cloud(run, machine.template.account.cloud) if machine else None)

    def lasting_obstacle(self, run: AgentRun, host: AgentHost) -> Blocked | None:
        if not self._access(run).managed:
            return Stalled(Reason.WORKER_ONLY, eligibility.ON_PREMISES)
        if (problem := eligibility.obstacle(host, None, None)) and problem.reason != Reason.NOT_ONLINE:
            return problem
        host_class = self._hub.cache.host_classes.get(host.class_key)
        return self._other_cloud(run, host_class.spec.cloud) if host_class else None

    def _other_cloud(self, run: AgentRun, cloud: str) -> Blocked | None:
        ref = self._access(run).managed
        return eligibility.other_cloud(cloud, self._managed(run.key[0], ref)[0].spec.cloud if ref else "on-premises")

    def _access(self, run: AgentRun) -> Access:
        name = run.target_key[1] if run.target_key else ""
        if (target := self._hub.cache.targets.get(run.target_key)) is None:
            raise Waiting(Reason.TARGET_NOT_FOUND, f"Target {name} does not exist yet")
        if target.spec.access is None:
            raise Stalled(Reason.NO_ACCESS, f"Target {name} has no spec.access; say there how its cluster is reached")
        if target.spec.access.managed:
            self._managed(run.key[0], target.spec.access.managed)
        return target.spec.access

    def _managed(self, namespace: str, ref: ManagedRef) -> tuple[AgentHostClass, ManagedCluster]:
        if (host_class := self._hub.cache.host_classes.get(("", ref.class_name))) is None:
            raise Waiting(Reason.AGENT_HOST_CLASS_NOT_FOUND, f"AgentHostClass {ref.class_name} does not exist yet")
        for cluster in host_class.spec.clusters:
            if cluster.name == ref.cluster and {"*", namespace} & set(cluster.allowed_namespaces):
                return host_class, cluster
        message = f"AgentHostClass {ref.class_name} does not list the cluster {ref.cluster} for namespace {namespace}"
        raise Stalled(Reason.NOT_ALLOWED, message)

    async def book(self, run: AgentRun) -> Cluster:
        """The cluster that the Target names now."""
        access = self._access(run)
        if (ref := access.admin_login_secret_ref) is None:
            return Cluster(managed=access.managed)
        return Cluster(secret=ref.name, server=(await self._admin_login(run, ref.name)).server)

    async def _login(self, run: AgentRun, booked: Cluster, origin: Network | None) -> Login:
        if (present := await self.book(run)) == booked and booked.managed:
            return await self._hosts.cluster_login(*self._managed(run.key[0], booked.managed), origin)
        if present.secret and (found := await self._admin_login(run, present.secret)).server == booked.server:
            return found
        raise Stalled(
            Reason.CLUSTER_CHANGED, "The Target's access leads to another cluster than when the run was booked"
        )

    async def clean_up(self, record: RunRecord) -> None:
        """For an executor that did not say that it had. The hub may have no way there, and then the account lapses."""
        if not (record.lease and record.lease.account and record.cluster and record.cluster.managed):
            return
        try:
            where = self._managed(record.run[0], record.cluster.managed)
            found = await self._hosts.cluster_login(*where, None)
            async with Remote(found.server, found.ca, found.token) as cluster:
                await run_account.remove(cluster, record.id)
        except Failure as error:
            log.info("Leaving the ServiceAccount of run %s/%s to lapse: %s", *record.run, error)

    async def _admin_login(self, run: AgentRun, name: str) -> Login:
        found = Login.read((await secrets.read(self._hub.client, run, name)).get(login.KEY), f"Secret {name}")
        if found.namespace not in ("", "default"):  # an executor is given only the server, the CA and the token
            remedy = "remove namespace from its context, and name it in each manifest"
            raise Stalled(Reason.LOGIN_INVALID, f"Secret {name} names a namespace, which a run would not use; {remedy}")
        return found


def _check_step(author: Author, number: int, step: Step) -> None:
    for manifest in objects.manifests if (objects := step.apply or step.delete) else ():
        metadata = manifest.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        if not all(isinstance(text, str) and text for text in (manifest.get("apiVersion"), manifest.get("kind"), name)):
            raise BadRequestError(f"steps[{number}] has a manifest without apiVersion, kind or metadata.name")
        if manifest["kind"] == "Secret" and (manifest.get("data") or manifest.get("stringData")):
            author.warnings.append(f"steps[{number}] holds a Secret's values, which whoever may read runs can see")


def _steps(run: AgentRun) -> tuple[Step, ...]:
    return (run.spec.kubernetes.steps or ()) if run.spec.kubernetes else ()
