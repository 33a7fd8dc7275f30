"""Which Releases a Target runs, and what is wrong with the others. No I/O."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from legation.api import keys, names
from legation.api.base import Metadata, Model, Ref
from legation.api.release import Artifact, Release, ReleaseSpec
from legation.api.target import RenderedRelease
from legation.errors import Blocked
from legation.reasons import Reason


@dataclass(frozen=True)
class Candidate:
    release: Release
    unique_name: str | None
    """None while it cannot be told, for want of the ComponentVersion."""
    chart: Artifact | Blocked
    via: tuple[str, ...] = ()
    """The Profiles and ReleaseBindings that bind it."""

    @property
    def label(self) -> str:
        return "/".join(self.release.key)


class Installed(Model):
    """What an earlier reconcile pushed for a Release."""

    unique_name: str
    component: str
    chart: Artifact
    via: tuple[str, ...]
    annotated: bool

    def stand_in(self, label: str) -> Release:
        """Holds the place of a Release that is gone, until the one that is named in its stead arrives."""
        namespace, _, name = label.partition("/")
        annotations = {keys.TARGET_CREDENTIAL: "true"} if self.annotated else {}
        metadata = Metadata(namespace=namespace, name=name, annotations=annotations)
        return Release(metadata=metadata, spec=ReleaseSpec(component_version_ref=Ref(name=name)))


@dataclass(frozen=True)
class Selection:
    chosen: Mapping[str, Candidate]
    """By uniqueName. One whose chart is Blocked stays on the target as it is: a typo must not uninstall it."""
    problems: tuple[Blocked, ...]
    awaits_credential: tuple[str, ...]
    """Annotated Releases that are bound but have no place in `chosen` yet."""

    def installed(self, before: Mapping[str, Installed], renderable: Collection[str]) -> dict[str, Installed]:
        """The Releases that may be on the cluster once those with the uniqueNames `renderable` are pushed."""
        known = {entry.unique_name: (label, entry) for label, entry in before.items()}
        found = {}
        for unique_name, candidate in self.chosen.items():
            if not isinstance(candidate.chart, Blocked) and (unique_name in renderable or unique_name in known):
                found[candidate.label] = Installed(
                    unique_name=unique_name,
                    component="/".join(candidate.release.component_key),
                    chart=candidate.chart,
                    via=candidate.via,
                    annotated=candidate.release.wants_credential,
                )
            elif unique_name in known:
                found.update([known[unique_name]])
        return found

    @property
    def annotated(self) -> tuple[str, ...]:
        return tuple(sorted(c.label for c in self.chosen.values() if c.release.wants_credential))


def rank(release: Release) -> tuple[bool, int, tuple[str, str]]:
    """Lowest wins: an annotated Release, then the higher priority, then the first by namespace and name."""
    return not release.wants_credential, -release.spec.priority, release.key


def select(
    candidates: Iterable[Candidate],
    pushed: Mapping[str, Installed],
    dangling: Iterable[Blocked] = (),
    shown: Iterable[RenderedRelease] = (),
) -> Selection:
    """`pushed` is keyed by each Release's namespace/name. `shown` is from the status, in case that record is lost."""
    in_status = {entry.release: entry.name for entry in shown}
    winners: dict[str, tuple[str, Candidate]] = {}
    problems, waiting = list(dangling), []
    for candidate in sorted(candidates, key=lambda candidate: rank(candidate.release)):
        if isinstance(problem := candidate.chart, Blocked):
            problems.append(problem.reworded(f"Release {candidate.label}: {problem}"))
            candidate = _as_last_pushed(candidate, problem, pushed.get(candidate.label))
            if candidate.unique_name is None and problem.reason != Reason.NOT_GRANTED:
                candidate = replace(candidate, unique_name=in_status.get(candidate.label))
        if candidate.unique_name is not None:
            # By install name, so that no two uniqueNames can claim the same objects on the target.
            winners.setdefault(names.install(candidate.unique_name), (candidate.unique_name, candidate))
        elif candidate.release.wants_credential:
            waiting.append(candidate.label)
    return Selection(dict(sorted(winners.values(), key=lambda winner: winner[0])), tuple(problems), tuple(waiting))


def _as_last_pushed(candidate: Candidate, problem: Blocked, before: Installed | None) -> Candidate:
    if before is None:
        return candidate
    if problem.reason == Reason.RELEASE_NOT_FOUND or before.component != "/".join(candidate.release.component_key):
        return replace(candidate, unique_name=before.unique_name)
    if problem.reason == Reason.NOT_GRANTED:
        return candidate  # the grant that it was pushed under is withdrawn
    # Its ComponentVersion has gone, but its values still fit that chart, and new tokens must go on arriving.
    return replace(candidate, unique_name=before.unique_name, chart=before.chart)


def secret_name(release: Release, chosen: Mapping[str, Candidate]) -> str:
    """`<release>-agent`, unless a Release of that name in another namespace needs the same Secret."""
    namespace, name = release.key
    same_name = (c.release for c in chosen.values() if c.release.wants_credential and c.release.key[1] == name)
    first = min(other.key for other in same_name) if release.wants_credential else release.key
    return names.values_secret(name if first == release.key else f"{name}-{names.digest(namespace, name)}")
