"""The reconciler of each Target's charts.

Watches: Targets, everything that chooses their Releases, the rollouts' records, their Registries and delivery keys, the
credential that the Target reconciler publishes, and SPIRE's bundle. `watches.py` has the mappings.

Writes: charts in the registry, the delivery record and the delivery key, and a result that the Target reconciler puts
into the status.

Always holds: a chart's place is recorded before it is pushed, and no bootstrap leaves out an installed Release that is
still chosen, since Flux would uninstall it.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from prometheus_client import Counter

from legation.api import conditions, names
from legation.api.base import Condition, Key
from legation.api.registry import Registry
from legation.api.target import Target
from legation.delivery import publishing, pull_trial, readers
from legation.delivery.delivery_keys import DeliveryKeys
from legation.delivery.encryption import DeliveryKey
from legation.delivery.graph import Graph
from legation.delivery.pull_secrets import PullSecrets
from legation.delivery.readers import Readers
from legation.delivery.records import ChartLocation, DeliveryRecord, DeliveryRecords
from legation.delivery.registries import Registries
from legation.delivery.selection import Selection
from legation.delivery.sweep import Sweeper
from legation.errors import Blocked, Failure
from legation.hub.attestation import Attestation
from legation.hub.checkpoints import Checkpoints
from legation.hub.context import Hub
from legation.hub.interning import interned
from legation.hub.reports import JoinState, join_state
from legation.hub.results import Credential, DeliveryResult, NoCredential, RenderInputs
from legation.kube.resources import NAMESPACES
from legation.oci import versions
from legation.reasons import Reason

_PUSHES = Counter("legation_chart_versions_total", "Bootstrap versions pushed, each with its changed wrapper charts.")
_RECHECK_SECONDS, _MAX_RECHECK_SECONDS = 900, 3600  # how soon a chart that was removed or altered is put back
_RECHECKS_A_SECOND = 3  # each takes two requests for every chart, and a registry may throttle or bill them
_SWEEP_RETRY = timedelta(minutes=5)
_KEEP_RECORD = timedelta(days=30)

_NOTHING = DeliveryResult(
    None, conditions.true(conditions.RELEASES_RENDERED, Reason.NOTHING_TO_RENDER, "No Release is bound to this Target.")
)
_BY_HAND = DeliveryResult(
    None,
    conditions.false(
        conditions.RELEASES_RENDERED,
        Reason.NO_REGISTRY,
        "Releases are bound, but none is delivered without spec.renderRegistryRef.",
    ),
)


class DeliveryReconciler:
    def __init__(
        self,
        hub: Hub,
        graph: Graph,
        records: DeliveryRecords,
        keys: DeliveryKeys,
        registries: Registries,
        pull_secrets: PullSecrets,
        attestation: Attestation,
        checkpoints: Checkpoints,
    ) -> None:
        self._checkpoints = checkpoints
        self._hub = hub
        self._graph = graph
        self._records = records
        self._keys = keys
        self._registries = registries
        self._pull_secrets = pull_secrets
        self._attestation = attestation
        self._sweeper = Sweeper(hub, registries, records)

    async def reconcile(self, key: Key) -> datetime | None:
        target, results = self._hub.cache.targets.get(key), self._hub.results
        if target is None:
            results.deliveries.remove(key)
            return await self._remove_charts(key, None)
        if target.registry_key is None:
            results.deliveries.set(target, _BY_HAND if self._graph.candidates(target) else _NOTHING)
        # Until the Target reconciler has published the credential for this spec, there is nothing to go by.
        if (published := results.credentials.of(target)) is None:
            return None
        if target.revoked and key in self._hub.cache.targets.unreadable:  # its spec may be only a placeholder
            return None
        if target.registry_key is None:
            return await self._remove_charts(key, target)
        credential = NoCredential.WITHHELD if target.revoked else published.credential
        inputs = RenderInputs.of(credential, join_state(self._hub.cache.reports.get(key)))
        try:
            return await self._deliver(target, target.registry_key, credential, inputs)
        except Failure as error:
            reason = error.reason if isinstance(error, Blocked) else Reason.RENDER_FAILED
            condition = conditions.false(conditions.RELEASES_RENDERED, reason, str(error))
            annotated = (c.unique_name or c.label for c in self._graph.candidates(target) if c.release.wants_credential)
            delivery_key_problem = target.status.condition(conditions.DELIVERY_KEY_APPLIED)
            result = DeliveryResult(
                inputs, condition, target.status.delivery, dict.fromkeys(sorted(annotated)), delivery_key_problem
            )
            results.deliveries.set(target, result)
            raise

    async def publish_withdrawal(self, key: Key) -> None:
        """From the record, by a controller of its own, so that a registry that hangs delays no rotation."""
        record, found = self._records.of(key), None
        if record is not None and record.withdrawal is not None:
            found = record.withdrawal, bool(record.readers and record.readers.releases)
        self._hub.results.withdrawals.publish(key, found)

    async def _deliver(
        self, target: Target, registry_key: Key, credential: Credential | NoCredential, inputs: RenderInputs
    ) -> datetime:
        record = self._records.of(target.key) or DeliveryRecord(target=target.key)
        selection = self._graph.select(target, record.releases, self._handed_over(target))
        dropped = {installed.unique_name for installed in record.releases.values()} - selection.chosen.keys()
        if dropped and await self._is_being_deleted(target):
            return self._hub.now() + _SWEEP_RETRY
        key = await self._key_for(target)
        now_read_by = self._readers(target, registry_key, record, selection, key, inputs.joined)
        record = await self._with_readers(target, record, now_read_by)  # first, so that no registry holds it up

        registry = self._graph.registry_of(target, registry_key)
        client = await self._registries.client_for(registry)
        repositories = tuple(publishing.repositories_of(target, selection))
        location = ChartLocation(registry=registry_key, spec=registry.spec, repositories=repositories)
        login = None if credential is NoCredential.WITHHELD else await self._pull_secrets.login_for(registry)
        sealed = pull_trial.sealed_for(target, login, record.sealed_login)
        offer = sealed if target.spec.credential_recipient else login
        if isinstance(key, Blocked):
            selection = replace(selection, problems=(key, *selection.problems))
        used_key = key if isinstance(key, DeliveryKey) and now_read_by.form == "Encrypted" else None
        if now_read_by.form == "Encrypted" and used_key is None:
            credential, offer = NoCredential.PENDING if isinstance(credential, Credential) else credential, None
        contents = publishing.Contents(credential, used_key, self._attestation.values_for(target), offer)
        record = _with_intent(record, location, selection, contents).but(sealed_login=sealed)
        await self._records.write(record)

        until, bootstrap = self._hub.awaits_witnesses_until(), registry.spec.path(target.bootstrap_repository)
        if until and target.status.delivery and not await client.tags(bootstrap):
            return until  # its charts may have been removed in a time that the hub has lost
        last = self._hub.results.deliveries.get(target.key)
        known = filter(None, (target.status.delivery, last[2].delivery if last else None))
        floor = max(versions.among([record.floor, *(delivery.version for delivery in known)]))
        installed = {release.unique_name for release in record.releases.values()}
        published = await publishing.publish(
            client, registry.spec, target, selection, contents, installed, floor, self._checkpoints
        )
        if published.pushed:
            _PUSHES.inc()
            self._hub.status.event(
                target, "Rendered", f"Pushed {published.delivery.repository}:{published.delivery.version}."
            )
        condition = _condition(selection, credential, published)
        problem = readers.key_problem(target, now_read_by, inputs.joined)
        delivery = published.delivery.model_copy(update={"credential_form": now_read_by.form})
        condition, delivery = interned(condition), interned(delivery)
        result = DeliveryResult(inputs, condition, delivery, published.token_revisions, problem, published.handovers)
        self._hub.results.deliveries.set(target, result)

        try:
            for path, version, digest in published.superseded:
                await client.remove(registry.spec.path(path), str(version), digest)
        except Blocked:
            return self._hub.now() + _SWEEP_RETRY  # the charts are delivered; only the tidying is owed
        if (await self._sweeper.sweep(record, location, published.kept)).places != (location,):
            return self._hub.now() + _SWEEP_RETRY
        if self._handed_over(target):
            return self._hub.now()
        return self._hub.now() + recheck_after(target.metadata.uid, self._hub.cache.targets.count)

    def _handed_over(self, target: Target) -> list[str]:
        """The uniqueNames whose last wrapper the cluster has installed, so that it can go."""
        result, report = self._hub.results.deliveries.get(target.key), self._hub.cache.reports.get(target.key)
        installed = {(state.name, state.revision) for state in report.releases if not state.problem} if report else ()
        pushed = result[2].handovers if result else {}
        return [name for name, version in pushed.items() if (names.handover(name), version) in installed]

    async def _key_for(self, target: Target) -> DeliveryKey | Blocked | None:
        mints_tokens = self._hub.results.hub_digest.value is not None
        if target.needs_delivery_key and (mints_tokens or self._keys.exists_for(target.key)):
            return await self._keys.ensure(target.key)
        return None

    def _readers(
        self,
        target: Target,
        registry_key: Key,
        record: DeliveryRecord,
        selection: Selection,
        key: DeliveryKey | Blocked | None,
        joined: JoinState,
    ) -> Readers:
        """A Registry or a key that is merely missing changes nothing: a typo must not cut an agent off."""
        before, releases = record.readers_of(target), selection.annotated
        fingerprint = key.fingerprint if isinstance(key, DeliveryKey) else before.key if key else ""
        address = before.registry
        if self._hub.grants.may_refer(target, Registry, registry_key):
            if registry := self._hub.cache.registries.get(registry_key):
                address = readers.address_of(registry.spec)
        elif record.places and record.places[0].registry == registry_key:  # it had the grant
            address, releases = "", ()
        return readers.following(before, target, key=fingerprint, joined=joined, registry=address, releases=releases)

    async def _with_readers(self, target: Target, record: DeliveryRecord, after: Readers) -> DeliveryRecord:
        """Written at once if the token must now be replaced, or if the record is from the first release."""
        before, stored, token = record.readers_of(target), target.status.delivery, target.status.agent_credential
        last = self._hub.results.deliveries.get(target.key)
        has_rendered = last is not None and last[2].inputs is not None
        if not has_rendered and stored and stored.credential_form is None and before.form != "Sealed":
            # The last leader was of the first release, which pushes in the clear whatever the record says.
            before = (before if before.releases else after).but(form="Clear")
        published = self._hub.results.credentials.get(target.key)
        withdrawal = readers.withdrawal(before, after, published[2].newest_token if published else None)
        if withdrawal and record.withdrawal and record.withdrawal.by_release and token and token.previous:
            withdrawal = withdrawal.model_copy(update={"by_release": True})  # the last one is not answered yet
        is_urgent = withdrawal or (record.places and record.readers is None)
        record = record.but(readers=after, withdrawal=withdrawal or record.withdrawal)
        if is_urgent:
            await self._records.write(record)
        return record

    async def _remove_charts(self, key: Key, target: Target | None) -> datetime | None:
        """The record still says what is installed, since the cluster may come to follow this Target again."""
        if (record := self._records.of(key)) is None and not self._keys.exists_for(key):
            return None
        record, now = record or DeliveryRecord(target=key), self._hub.now().replace(microsecond=0)
        if target is not None:
            record = await self._with_readers(target, record, record.readers_of(target).but(registry="", releases=()))
            record = await self._sweeper.sweep(record.but(abandoned_at=None), None)
            return now + _SWEEP_RETRY if record.places else None
        if record.places and await self._hub.client.get(self._hub.cache.targets.resource, key):
            return now + _SWEEP_RETRY  # our watch is behind, and will bring it
        since = record.abandoned_at or now
        record = await self._sweeper.sweep(record.but(abandoned_at=since, readers=Readers()), None)
        if now >= since + _KEEP_RECORD:
            await self._keys.remove(key)
            await self._records.delete(key)
            return None
        return now + _SWEEP_RETRY if record.places else since + _KEEP_RECORD

    async def _is_being_deleted(self, target: Target) -> bool:
        """A namespace's objects are deleted in any order, which must not uninstall anything from its clusters."""
        client = self._hub.client
        live = [
            await client.get(NAMESPACES, ("", target.key[0])),
            await client.get(self._hub.cache.targets.resource, target.key),
        ]
        return any(body is None or "deletionTimestamp" in body["metadata"] for body in live)


def recheck_after(uid: str, targets: int) -> timedelta:
    """Up to a third sooner for each Target, so that those that were pushed together are not checked together."""
    longest = min(max(_RECHECK_SECONDS, targets // _RECHECKS_A_SECOND), _MAX_RECHECK_SECONDS)
    return timedelta(seconds=longest - int(names.digest(uid), 16) % (longest // 3))


def _with_intent(
    record: DeliveryRecord, location: ChartLocation, selection: Selection, contents: publishing.Contents
) -> DeliveryRecord:
    """The record with what is about to be pushed, and still with what is yet to be removed."""
    renderable = [name for name, candidate in selection.chosen.items() if contents.suffice_for(candidate)]
    places, releases = (location, *record.leftovers(location)), selection.installed(record.releases, renderable)
    return record.but(places=places, releases=releases, abandoned_at=None)


def _condition(
    selection: Selection, credential: Credential | NoCredential, published: publishing.PushResult
) -> Condition:
    kind = conditions.RELEASES_RENDERED
    if problems := [*selection.problems, *published.problems]:
        return conditions.false(kind, problems[0].reason, " ".join(map(str, problems)))
    if credential is NoCredential.PENDING and published.token_revisions:
        return conditions.false(
            kind, Reason.AWAITING_CREDENTIAL, "The agent's Release is rendered once there is a credential."
        )
    count = len(published.delivery.releases)
    return conditions.true(
        kind, Reason.RENDERED, f"Version {published.delivery.version} installs {count} Release{'s' * (count != 1)}."
    )
