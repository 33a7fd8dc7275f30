"""Keeps each Target's charts in its Registry. The outcome goes to the Target reconciler, which writes the status."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from prometheus_client import Counter

from legation.api import conditions, names, times
from legation.api.base import Condition, Key
from legation.api.registry import Registry
from legation.api.target import Target
from legation.delivery import publishing, pull_trial, readers
from legation.delivery.delivery_keys import DeliveryKeys
from legation.delivery.encryption import DeliveryKey
from legation.delivery.graph import Graph
from legation.delivery.records import DeliveryRecords, ChartLocation, DeliveryRecord
from legation.delivery.pull_secrets import PullSecrets
from legation.delivery.readers import Readers
from legation.delivery.registries import Registries
from legation.delivery.selection import Selection
from legation.delivery.sweep import Sweeper
from legation.errors import Blocked, Failure
from legation.hub.attestation import Attestation
from legation.hub.results import Credential, Credentials, JoinState, NoCredential, Rendered, Withdrawal
from legation.hub.context import Hub
from legation.kube.queue import WorkQueue
from legation.kube.resources import NAMESPACES
from legation.oci import versions

_PUSHES = Counter("legation_chart_versions_total", "Bootstrap versions pushed, each with its changed wrapper charts.")
_RECHECK_SECONDS = 900  # how soon a chart that was removed or altered in the registry is put back
_SWEEP_RETRY = timedelta(minutes=5)
_REMEMBER = timedelta(days=30)

_NOTHING = conditions.true(conditions.RELEASES_RENDERED, "NothingToRender", "No Release is bound to this Target.")
_BY_HAND = conditions.false(
    conditions.RELEASES_RENDERED,
    "NoRegistry",
    "Releases are bound, but none is delivered without spec.renderRegistryRef.",
)


@dataclass(frozen=True)
class _Basis:
    """What an outcome was worked out from, as far as the Target reconciler can tell."""

    uid: str
    generation: int
    credential: str | NoCredential
    """A digest of what is delivered, since the same token may come with another address or CA."""
    joined: JoinState


class DeliveryReconciler:
    credentials: Credentials

    def __init__(self, hub: Hub, graph: Graph, attestation: Attestation) -> None:
        self._hub = hub
        self._graph = graph
        self._attestation = attestation
        self._outcomes: dict[Key, tuple[_Basis, Rendered]] = {}
        self.records = DeliveryRecords(hub)
        self._pull_secrets = PullSecrets(hub, lambda key: self.credentials.pull_secret_of(key), self.registry_changed)
        self.registries = Registries(hub, self._pull_secrets, self.registry_changed)
        self._sweeper = Sweeper(hub, self.registries, self.records)
        self.queue = WorkQueue(
            "delivery",
            self._reconcile,
            self.all_keys,
            workers=32,
            group_workers=8,
            group_of=self._group_of,
            max_backoff=60,
        )
        self._keys = DeliveryKeys(hub, self.queue.add)

    async def run(self) -> None:
        try:
            await self.queue.run()
        finally:
            self._outcomes.clear()
            await self.registries.close()

    def wake(self, key: Key) -> None:
        if (target := self._hub.cache.targets.get(key)) and self.outcome_for(target) is None:
            self.queue.add(key)

    def registry_changed(self, key: Key) -> None:
        for target in self._hub.cache.targets_by_registry[key]:
            self.queue.add(target.key)

    def spire_changed(self) -> None:
        for target in self._hub.cache.targets:
            if target.spec.spire and target.registry_key:
                self.queue.add(target.key)

    def outcome_for(self, target: Target) -> Rendered | None:
        if target.registry_key is None:
            return Rendered(_BY_HAND if self._graph.candidates(target) else _NOTHING, None)
        basis, outcome = self._outcomes.get(target.key, (None, None))
        return outcome if basis == self._basis(target, self.credentials.credential_for(target)) else None

    def withdrawal_for(self, key: Key) -> Withdrawal | None:
        return record.withdrawal if (record := self.records.of(key)) else None

    def delivers_token_to(self, key: Key) -> bool:
        return bool((record := self.records.of(key)) and record.readers and record.readers.releases)

    async def _reconcile(self, key: Key) -> datetime | None:
        target = self._hub.cache.targets.get(key)
        if target is None or target.registry_key is None:
            self._outcomes.pop(key, None)
            if target is not None:
                self.credentials.wake(key)
            return await self._abandon(key, target)
        credential = self.credentials.credential_for(target)
        basis = self._basis(target, credential)
        try:
            return await self._deliver(target, target.registry_key, credential, basis)
        except Failure as error:
            reason = error.reason if isinstance(error, Blocked) else "RenderFailed"
            condition = conditions.false(conditions.RELEASES_RENDERED, reason, str(error))
            annotated = (c.unique_name or c.label for c in self._graph.candidates(target) if c.release.wants_credential)
            problem = target.status.condition(conditions.DELIVERY_KEY_APPLIED)
            self._conclude(
                target, basis, Rendered(condition, target.status.delivery, dict.fromkeys(sorted(annotated)), problem)
            )
            raise

    async def _deliver(
        self, target: Target, registry_key: Key, credential: Credential | NoCredential, basis: _Basis
    ) -> datetime:
        record = self.records.of(target.key) or DeliveryRecord(target=target.key)
        selection = self._graph.select(target, record.releases)
        dropped = {installed.unique_name for installed in record.releases.values()} - selection.chosen.keys()
        if dropped and await self._is_going(target):
            return times.now() + _SWEEP_RETRY
        key = await self._key_for(target)
        now_read_by = self._readers(target, registry_key, record, selection, key, basis.joined)
        record = await self._with_readers(target, record, now_read_by)  # first, so that no registry holds it up

        registry = self._graph.registry_of(target, registry_key)
        client = await self.registries.client_for(registry)
        repositories = tuple(publishing.repositories_of(target, selection))
        place = ChartLocation(registry=registry_key, spec=registry.spec, repositories=repositories)
        login = None if credential is NoCredential.WITHHELD else await self._pull_secrets.login_for(registry)
        sealed = pull_trial.sealed_for(target, login, record.sealed_login)
        offer = sealed if target.spec.credential_recipient else login
        if isinstance(key, Blocked):
            selection = replace(selection, problems=(key, *selection.problems))
        used_key = key if isinstance(key, DeliveryKey) and now_read_by.form == "Encrypted" else None
        if now_read_by.form == "Encrypted" and used_key is None:
            credential, offer = NoCredential.PENDING if isinstance(credential, Credential) else credential, None
        contents = publishing.Contents(credential, used_key, self._attestation.values_for(target), offer)
        record = _intending(record, place, selection, contents).but(sealed_login=sealed)
        await self.records.write(record)

        shown = [target.status.delivery.version] if target.status.delivery else []
        floor = max(versions.among([record.floor, *shown]))
        installed = {release.unique_name for release in record.releases.values()}
        published = await publishing.publish(client, registry.spec, target, selection, contents, installed, floor)
        if published.pushed:
            _PUSHES.inc()
            self._hub.status.event(
                target, "Rendered", f"Pushed {published.delivery.repository}:{published.delivery.version}."
            )
        condition = _condition(selection, credential, published)
        problem = readers.key_problem(target, now_read_by, basis.joined)
        delivery = published.delivery.model_copy(update={"credential_form": now_read_by.form})
        self._conclude(target, basis, Rendered(condition, delivery, published.token_revisions, problem))

        try:
            for path, version in published.superseded:
                await client.remove(registry.spec.path(path), str(version))
        except Blocked:
            return times.now() + _SWEEP_RETRY  # the charts are delivered; only the tidying is owed
        if (await self._sweeper.sweep(record, place, published.kept)).places != (place,):
            return times.now() + _SWEEP_RETRY
        spread = int(names.digest(target.metadata.uid), 16) % (_RECHECK_SECONDS // 3)
        return times.now() + timedelta(seconds=_RECHECK_SECONDS - spread)

    async def _key_for(self, target: Target) -> DeliveryKey | Blocked | None:
        if target.needs_delivery_key and (self.credentials.enabled or self._keys.exists_for(target.key)):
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
        before, shown, held = record.readers_of(target), target.status.delivery, target.status.agent_credential
        if target.key not in self._outcomes and shown and shown.credential_form is None and before.form != "Sealed":
            # The last leader was of the first release, which pushes in the clear whatever the record says.
            before = (before if before.releases else after).but(form="Clear")
        withdrawal = readers.withdrawal(before, after, self.credentials.newest_token_of(target.key))
        if withdrawal and record.withdrawal and record.withdrawal.by_release and held and held.previous:
            withdrawal = withdrawal.model_copy(update={"by_release": True})  # the last one is not answered yet
        is_urgent = withdrawal or (record.places and record.readers is None)
        record = record.but(readers=after, withdrawal=withdrawal or record.withdrawal)
        if is_urgent:
            await self.records.write(record)
            self.credentials.wake(target.key)
        return record

    async def _abandon(self, key: Key, target: Target | None) -> datetime | None:
        """The record still says what is installed, since the cluster may come to follow this Target again."""
        if (record := self.records.of(key)) is None and not self._keys.exists_for(key):
            return None
        record, now = record or DeliveryRecord(target=key), times.now().replace(microsecond=0)
        if target is not None:
            record = await self._with_readers(target, record, record.readers_of(target).but(registry="", releases=()))
            record = await self._sweeper.sweep(record.but(abandoned_at=None), None)
            return now + _SWEEP_RETRY if record.places else None
        if record.places and await self._hub.client.get(self._hub.cache.targets.resource, key):
            return now + _SWEEP_RETRY  # our watch is behind, and will bring it
        since = record.abandoned_at or now
        record = await self._sweeper.sweep(record.but(abandoned_at=since, readers=Readers()), None)
        if now >= since + _REMEMBER:
            await self._keys.remove(key)
            await self.records.delete(key)
            return None
        return now + _SWEEP_RETRY if record.places else since + _REMEMBER

    async def _is_going(self, target: Target) -> bool:
        """A namespace's objects are deleted in any order, which must not uninstall anything from its clusters."""
        client = self._hub.client
        live = [
            await client.get(NAMESPACES, ("", target.key[0])),
            await client.get(self._hub.cache.targets.resource, target.key),
        ]
        return any(body is None or "deletionTimestamp" in body["metadata"] for body in live)

    def _basis(self, target: Target, credential: Credential | NoCredential) -> _Basis:
        meta = target.metadata
        given = names.digest(credential.kubeconfig, length=32) if isinstance(credential, Credential) else credential
        return _Basis(meta.uid, meta.generation, given, self.credentials.joined(target.key))

    def _conclude(self, target: Target, basis: _Basis, outcome: Rendered) -> None:
        concluded = basis, outcome
        if self._outcomes.get(target.key) != concluded:
            self._outcomes[target.key] = concluded
            self.credentials.wake(target.key)

    def all_keys(self) -> list[Key]:
        delivered = (target.key for target in self._hub.cache.targets if target.registry_key)
        return list({*delivered, *self.records.targets(), *self._keys.targets()})

    def _group_of(self, key: Key) -> Key:
        target = self._hub.cache.targets.get(key)
        return (target.registry_key if target else None) or (key[0], "")


def _intending(record: DeliveryRecord, place: ChartLocation, selection: Selection, contents: publishing.Contents) -> DeliveryRecord:
    """The record with what is about to be pushed, and still with what is yet to be removed."""
    renderable = [name for name, candidate in selection.chosen.items() if contents.suffice_for(candidate)]
    places, releases = (place, *record.leftovers(place)), selection.installed(record.releases, renderable)
    return record.but(places=places, releases=releases, abandoned_at=None)


def _condition(
    selection: Selection, credential: Credential | NoCredential, published: publishing.Published
) -> Condition:
    kind = conditions.RELEASES_RENDERED
    if problems := [*selection.problems, *published.problems]:
        return conditions.false(kind, problems[0].reason, " ".join(map(str, problems)))
    if credential is NoCredential.PENDING and published.token_revisions:
        return conditions.false(
            kind, "AwaitingCredential", "The agent's Release is rendered once there is a credential."
        )
    count = len(published.delivery.releases)
    return conditions.true(
        kind, "Rendered", f"Version {published.delivery.version} installs {count} Release{'s' * (count != 1)}."
    )
