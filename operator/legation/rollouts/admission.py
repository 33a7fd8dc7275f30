"""Who may approve a stage or roll a Release back, and who wrote each revision."""

import orjson

from legation.admission.refusals import BadRequestError, ForbiddenError, check_depth, same_spec
from legation.api import keys
from legation.api.base import Object
from legation.api.release import ComponentVersion, Release
from legation.errors import NotAssignedError
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.hub.revisions import installed_digest
from legation.hub.rollout_records import RolloutRecord, record_id
from legation.rollouts import history
from legation.rollouts.requests import ASKED_BY, Request, asked, spec_digest

_STAGES_LIMIT = 64 * 1024
_FORMS = {keys.APPROVE_STAGE: "STAGE@REVISION, such as production@4", keys.ROLLBACK_TO: "a revision's number"}


class RolloutRules:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def stamps(self, author: Author, new: Release, old: Release | None) -> dict[str, str | None]:
        """The annotations that the mutating webhook writes, over whatever was sent."""
        check_depth("spec.values", new.spec.values)
        check_depth("spec.overrides", *(override.values for override in new.spec.overrides))
        stamps = {name: _annotation(old, name) for name in (keys.WRITTEN_BY, *ASKED_BY)}
        if not new.is_gated:
            stamps[keys.WRITTEN_BY] = None
        elif not (old and old.is_gated and stamps[keys.WRITTEN_BY]) or installed_digest(old) != installed_digest(new):
            stamps[keys.WRITTEN_BY] = author.name
        for name, annotation in ASKED_BY.items():
            if (
                old
                and _is_set(annotation, new, old)
                and (found := asked(new, annotation))
                and not self._is_past(new, found)
            ):
                stamps[name] = str(Request(*found, spec_digest(new), self._hub.now().isoformat(), author.name))
        return _differing(new, stamps)

    def component_stamps(
        self, author: Author, new: ComponentVersion, old: ComponentVersion | None
    ) -> dict[str, str | None]:
        """Editing one makes a new revision of each Release that names it."""
        writer = _annotation(old, keys.WRITTEN_BY) if same_spec(new, old) else author.name
        return _differing(new, {keys.WRITTEN_BY: writer})

    async def release(self, author: Author, new: Release, old: Release | None) -> None:
        if new.spec.rollout and (size := len(orjson.dumps(new.spec.rollout.wire()))) > _STAGES_LIMIT:
            raise BadRequestError(f"spec.rollout is {size} bytes as JSON, and the limit is {_STAGES_LIMIT}")
        for name, annotation in ASKED_BY.items():
            request = Request.on(new, name) if _annotation(new, name) != _annotation(old, name) else None
            if request and old:
                check = self._check_approval if request.stage else self._check_rollback
                await check(author, new, request, await self._record(annotation, new, old))
            elif _is_set(annotation, new, old):
                if old and asked(new, annotation) is None:
                    raise BadRequestError(f"the annotation {annotation} must be {_FORMS[annotation]}")
                when = "names an earlier revision" if old else "came with a new Release"
                author.warnings.append(f"the annotation {annotation} {when}, so it does nothing; remove it")

    def _is_past(self, release: Release, found: tuple[str, int]) -> bool:
        """Such an approval is let through, to no effect, so that one that lingers in Git blocks no sync."""
        record, (stage, number) = self._hub.rollouts.of(release.key), found
        return bool(stage and record and number < history.wanted(record))

    async def _record(self, annotation: str, new: Release, old: Release) -> RolloutRecord:
        if spec_digest(new) != spec_digest(old):
            raise BadRequestError(
                f"the annotation {annotation} cannot come with a change of the spec; set it afterwards"
            )
        try:
            return await self._hub.rollouts.records.refresh(record_id(new.key))
        except NotAssignedError:
            raise BadRequestError("it has no revision yet; see its conditions") from None

    async def _check_approval(self, author: Author, release: Release, request: Request, record: RolloutRecord) -> None:
        if not await author.may_approve(Release, release.key):
            raise ForbiddenError(
                f"{author.name} needs the verb {keys.APPROVE_VERB} on releases; "
                "an administrator can bind the chart's release-approver ClusterRole"
            )
        stages = release.spec.rollout.stages if release.spec.rollout else ()
        if request.stage not in (gated := [stage.name for stage in stages if stage.approval_required]):
            raise BadRequestError(
                f"{request.stage} is no stage that needs an approval; those are: {', '.join(gated) or 'none'}"
            )
        if (
            entry := record.entry(request.revision)
        ) is None or not request.revision == record.revision == history.wanted(record):
            raise BadRequestError(f"revision {request.revision} is not being rolled out; see `legation release status`")
        if author.name in (*entry.authors, _annotation(release, keys.WRITTEN_BY)):
            raise ForbiddenError(f"{author.name} wrote revision {entry.number}, so somebody else must approve it")

    async def _check_rollback(self, author: Author, release: Release, request: Request, record: RolloutRecord) -> None:
        revision = self._hub.rollouts.revision(record, request.revision)
        # The annotation may have been taken off only for the moment.
        is_guarded = release.wants_credential or (revision and (revision.annotated or revision.spec.credential_secrets))
        if is_guarded and not await author.may_inject(release.key):
            raise ForbiddenError(
                f"a rollback chooses the chart that receives each Target's credential, so {author.name} needs the verb "
                f"{keys.INJECT_VERB} on Release {'/'.join(release.key)}"
            )
        if revision is None:
            kept = ", ".join(str(entry.number) for entry in record.history)
            raise BadRequestError(f"there is no revision {request.revision}; those that are kept are {kept}")
        if release.wants_credential and not revision.annotated:
            raise BadRequestError(
                f"revision {request.revision} is from before the annotation {keys.TARGET_CREDENTIAL}, so it would get "
                "no credential; write its content into the spec instead"
            )


def _annotation(one: Object | None, name: str) -> str | None:
    return one.metadata.annotations.get(name) if one else None


def _is_set(name: str, new: Object, old: Object | None) -> bool:
    """By this very write."""
    return _annotation(new, name) not in (None, _annotation(old, name))


def _differing(one: Object, stamps: dict[str, str | None]) -> dict[str, str | None]:
    return {name: value for name, value in stamps.items() if value != _annotation(one, name)}
