"""The entries that a Target should have. No I/O."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from legation.api import spiffe, times
from legation.api.target import Target
from legation.api.workload import WorkloadIdentity
from legation.errors import Blocked, Stalled
from legation.reasons import Reason
from legation.spire.server import Entry

_LABEL = "target.labels."


@dataclass(frozen=True)
class Registration:
    alias: Entry
    workloads: list[Entry]
    problems: list[Blocked]


def in_effect(identities: Iterable[WorkloadIdentity]) -> list[WorkloadIdentity]:
    """Of one namespace's, oldest first. Admission refuses a collision, but two may be applied at the same moment."""
    accepted: list[WorkloadIdentity] = []
    for identity in sorted(identities, key=lambda found: (str(found.metadata.creation_timestamp), found.key)):
        if not identity.metadata.deletion_timestamp and identity.collision(accepted) is None:
            accepted.append(identity)
    return accepted


def workloads_in(entries: Iterable[Entry]) -> list[str]:
    """What was reported when these were made."""
    pairs = (entry.selectors for entry in entries if entry.parent != spiffe.SERVER)
    return sorted({"/".join(selector.rpartition(":")[2] for selector in pair) for pair in pairs if len(pair) == 2})


def plan(
    target: Target,
    identities: Sequence[WorkloadIdentity],
    reported: Sequence[str],
    *,
    existing: Set[tuple[str, tuple[str, ...]]],
    trust_domain: str,
    limit: int,
) -> Registration:
    """`existing` has the path and selectors of each present entry: at the limit, those keep their place."""
    found: dict[tuple[str, tuple[str, ...]], Entry] = {}
    problems = []
    for identity in identities:
        try:
            for entry in _entries(target, identity, reported):
                found.setdefault((entry.path, entry.selectors), entry)
        except Blocked as error:
            problems.append(error)
    longest = spiffe.LONGEST_ID - len(spiffe.uri(trust_domain, ""))
    if overlong := [path for path, _ in found if len(path) > longest]:
        message = (
            f"{len(overlong)} IDs are over {spiffe.LONGEST_ID} characters, such as {overlong[0]}; shorten the path."
        )
        problems.append(Stalled(Reason.ID_TOO_LONG, message))
    ranked = sorted((key for key in found if len(key[0]) <= longest), key=lambda key: key not in existing)
    if len(ranked) > limit:
        message = (
            f"{len(ranked) - limit} workloads get no ID, such as {ranked[limit][0]}, since a Target may have {limit} "
            "entries; narrow the WorkloadIdentities' namespaces, or raise spire.maxEntriesPerTarget."
        )
        problems.insert(0, Stalled(Reason.TOO_MANY_ENTRIES, message))
    alias = Entry(spiffe.cluster(target.key), spiffe.SERVER, (f"k8s_psat:cluster:{spiffe.cluster_name(target.key)}",))
    return Registration(alias, [found[key] for key in ranked[:limit]], problems)


def _entries(target: Target, identity: WorkloadIdentity, reported: Sequence[str]) -> Iterator[Entry]:
    spec, meta = identity.spec, target.metadata
    if not spec.target_selector.matches(meta.labels):
        return
    values = {"target.name": meta.name} | {_LABEL + key: value for key, value in meta.labels.items() if value}
    if missing := next((name for name in spec.placeholders if name.startswith(_LABEL) and name not in values), None):
        message = f"WorkloadIdentity {identity.metadata.name} needs the label {missing.removeprefix(_LABEL)}; set it."
        raise Stalled(Reason.LABEL_MISSING, message)
    lifetimes = [int(times.parse_duration(text).total_seconds()) for text in (spec.x509_ttl, spec.jwt_ttl)]
    parent = spiffe.cluster(target.key)
    for workload in reported:
        namespace, _, account = workload.partition("/")
        if spec.covers(namespace):
            path = spec.filled(values | {"namespace": namespace, "serviceAccount": account})
            selectors = f"k8s:ns:{namespace}", f"k8s:sa:{account}"
            yield Entry(spiffe.workload(meta.namespace, path), parent, selectors, lifetimes[0], lifetimes[1])
