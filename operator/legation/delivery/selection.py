"""Which Releases a Target runs, and what is wrong with the others. No I/O."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from legation.api import keys, names
from legation.api.base import Json, Metadata, Model, Ref
from legation.api.release import Artifact, Release, ReleaseSpec
from legation.api.target import RenderedRelease
from legation.delivery import dependencies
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
    revision: int | None = None
    """Once this is set, `release` is that revision with the Target's values."""
    digest: str | None = None
    fields: Json | None = None
    """What `valuesFromTarget` took from the Target."""
    problem: Blocked | None = None
    """Why it is not the revision that it should be."""

    @property
    def awaits_stage(self) -> bool:
        return isinstance(self.chart, Blocked) and self.chart.reason == Reason.AWAITING_STAGE

    @property
    def obstacle(self) -> Blocked | None:
        if self.problem or self.awaits_stage:
            return self.problem
        return self.chart if isinstance(self.chart, Blocked) else None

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
    keep_on_delete: bool | None = None
    revision: int | None = None
    fields: Json | None = None
    """With `revision`, for an annotated Release: enough to render it with a new token if the Target loses a field."""

    def as_leaving(self) -> "Installed":
        return self.model_copy(update={"via": (), "annotated": False, "keep_on_delete": True})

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
    leaving: tuple[str, ...] = ()
    """The uniqueNames of Releases that are no longer bound, and are to be left running."""

    @property
    def unique_names(self) -> tuple[str, ...]:
        """Each has a wrapper chart."""
        return *self.chosen, *self.leaving

    def installed(self, before: Mapping[str, Installed], renderable: Collection[str]) -> dict[str, Installed]:
        """The Releases that may be on the cluster once those with the uniqueNames `renderable` are pushed."""
        known = {entry.unique_name: (label, entry) for label, entry in before.items()}
        # Under a key of its own, since the Release may have gone on under another uniqueName.
        found = {names.handover(unique_name): known[unique_name][1].as_leaving() for unique_name in self.leaving}
        for unique_name, candidate in self.chosen.items():
            annotated = candidate.release.wants_credential
            if not isinstance(candidate.chart, Blocked) and (unique_name in renderable or unique_name in known):
                found[candidate.label] = Installed(
                    unique_name=unique_name,
                    component="/".join(candidate.release.component_key),
                    chart=candidate.chart,
                    via=candidate.via,
                    annotated=annotated,
                    keep_on_delete=candidate.release.spec.helm.keep_on_delete or None,
                    revision=candidate.revision if annotated else None,
                    fields=(candidate.fields or None) if annotated else None,
                )
            elif unique_name in known:
                label, entry = known[unique_name]
                is_kept = candidate.release.spec.helm.keep_on_delete or entry.keep_on_delete
                found[label] = entry.model_copy(update={"keep_on_delete": is_kept})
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
    handed_over: Collection[str] = (),
) -> Selection:
    """`pushed` is keyed by each Release's namespace/name. `shown` is from the status, in case that record is lost.

    `handed_over` are the uniqueNames of Releases that the cluster is known to have been told to leave running.
    """
    in_status = {entry.release: entry.name for entry in shown}
    winners: dict[str, tuple[str, Candidate]] = {}
    problems, waiting = list(dangling), []
    for candidate in sorted(candidates, key=lambda candidate: _order(candidate, pushed)):
        obstacle = candidate.obstacle
        if isinstance(problem := candidate.chart, Blocked):
            candidate = _as_last_pushed(candidate, problem, pushed.get(candidate.label))
            if candidate.unique_name is None and problem.reason != Reason.NOT_GRANTED:
                candidate = replace(candidate, unique_name=in_status.get(candidate.label))
            candidate = replace(candidate, problem=obstacle)
        if candidate.unique_name is not None:
            # By install name, so that no two uniqueNames can claim the same objects on the target.
            winners.setdefault(names.install(candidate.unique_name), (candidate.unique_name, candidate))
        elif candidate.release.wants_credential:
            waiting.append(candidate.label)
        if obstacle:
            problems.append(obstacle.reworded(f"Release {candidate.label}: {obstacle}"))
    chosen = dict(sorted(winners.values(), key=lambda winner: winner[0]))
    for unique_name, obstacle in dependencies.obstacles(_needs(chosen, pushed)).items():
        chosen[unique_name] = held = _held(chosen[unique_name], obstacle)
        problems.append(obstacle.reworded(f"Release {held.label}: {obstacle}"))
    kept = {entry.unique_name for entry in pushed.values() if entry.keep_on_delete}
    return Selection(chosen, tuple(problems), tuple(waiting), tuple(sorted(kept - {*chosen, *handed_over})))


def _order(candidate: Candidate, pushed: Mapping[str, Installed]) -> tuple[bool, object]:
    """A Release takes over a uniqueName only once its rollout has reached the Target."""
    return candidate.awaits_stage and candidate.label not in pushed, rank(candidate.release)


def _needs(chosen: Mapping[str, Candidate], pushed: Mapping[str, Installed]) -> dict[str, tuple[str, ...]]:
    there = {name: one for name, one in chosen.items() if one.revision or one.label in pushed}
    return {name: depends_on(one.release) if one.revision else () for name, one in there.items()}


def depends_on(release: Release) -> tuple[str, ...]:
    """A new token waits for no other Release."""
    return () if release.wants_credential else release.spec.depends_on


def _held(candidate: Candidate, problem: Blocked) -> Candidate:
    return replace(candidate, chart=problem, revision=None, problem=problem)


def _as_last_pushed(candidate: Candidate, problem: Blocked, before: Installed | None) -> Candidate:
    if before is None:
        return candidate
    if problem.reason == Reason.NOT_GRANTED and before.component == "/".join(candidate.release.component_key):
        return candidate  # the grant that it was pushed under is withdrawn
    return replace(candidate, unique_name=before.unique_name)


def secret_name(release: Release, chosen: Mapping[str, Candidate]) -> str:
    """`<release>-agent`, unless a Release of that name in another namespace needs the same Secret."""
    namespace, name = release.key
    same_name = (c.release for c in chosen.values() if c.release.wants_credential and c.release.key[1] == name)
    first = min(other.key for other in same_name) if release.wants_credential else release.key
    return names.values_secret(name if first == release.key else f"{name}-{names.digest(namespace, name)}")
