"""Turns a bound Release into the revision that one Target is to have, with that Target's values.

It reads only the cached record of the rollout and waits for nothing, so no rollout delays a token. A Release that may
hold revisions back is never rendered from its present spec.
"""

from dataclasses import replace

from legation.api.release import ComponentVersion
from legation.api.target import Target
from legation.delivery.selection import Candidate, Installed
from legation.errors import Blocked, Waiting
from legation.hub import values
from legation.hub.context import Hub
from legation.hub.grants import not_granted
from legation.hub.revisions import Revision, digest_of
from legation.hub.rollout_records import RolloutRecord
from legation.reasons import Reason

_AWAITED = Waiting(Reason.AWAITING_STAGE, "its rollout has not reached this Target.")


def assigned(hub: Hub, candidate: Candidate, target: Target, before: Installed | None) -> Candidate:
    """`before` is what was last pushed for it."""
    present, record = candidate.release, hub.rollouts.of(candidate.release.key)
    problem = candidate.chart if isinstance(candidate.chart, Blocked) else None
    revision = _unrecorded(hub, candidate, record, before)
    number: int | None = record.history[-1].number + 1 if record else 1
    if revision is None and record:
        number = record.revision_for(target.key, target.metadata.labels)
        revision = hub.rollouts.revision(record, number)
    if revision is None:
        return candidate if problem else replace(candidate, chart=_AWAITED)
    if not hub.grants.may_refer(present, ComponentVersion, key := revision.component_key):
        if key == present.component_key:
            return candidate
        if before is None:  # one that has it keeps it until its turn, and gets new tokens with it
            return replace(candidate, chart=Waiting(Reason.NOT_GRANTED, not_granted(present, ComponentVersion, key)))
    try:
        fields = values.fields_of(revision.spec, target)
    except Blocked as error:
        if not (record and before and (last := hub.rollouts.revision(record, before.revision))):
            return replace(candidate, unique_name=revision.unique_name, chart=error)
        problem, number, revision, fields = error, before.revision, last, before.fields or {}
    release = revision.as_release(present)
    spec = release.spec.model_copy(update={"values": values.merged(release.spec, target.metadata.labels, fields)})
    digest = entry.digest if record and (entry := record.entry(number)) else digest_of(revision)
    release = release.model_copy(update={"spec": spec})
    return Candidate(release, revision.unique_name, revision.chart, candidate.via, number, digest, fields, problem)


def _unrecorded(
    hub: Hub, candidate: Candidate, record: RolloutRecord | None, before: Installed | None
) -> Revision | None:
    """The present spec, if it goes to every Target and the record does not have it yet, as after a restore."""
    release = candidate.release
    if release.is_gated and (record or not release.wants_credential):
        return None
    if not isinstance(candidate.chart, Blocked):
        revision = Revision.of(release, candidate.unique_name or "", candidate.chart)
        return None if record and hub.rollouts.revision(record, record.history[-1].number) == revision else revision
    is_gone = candidate.chart.reason == Reason.COMPONENT_VERSION_NOT_FOUND
    if record is None and before and is_gone and before.component == "/".join(release.component_key):
        # Its values still fit that chart, and new tokens must go on arriving.
        return Revision.of(release, before.unique_name, before.chart)
    return None
