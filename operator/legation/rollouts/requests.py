"""An approval or a rollback, as the webhook passes it on to the reconciler.

What a user annotates asks for nothing by itself. The webhook checks the write that sets it, and adds a request in an
annotation that nobody else can set. The reconciler takes each request once, and only for the spec that it was made for.
So an annotation that lingers, as in Git, does nothing later.
"""

import re
from dataclasses import dataclass
from typing import Self

from legation.api import keys, names
from legation.api.release import Release
from legation.hub import revisions

ASKED_BY = {keys.APPROVAL_REQUEST: keys.APPROVE_STAGE, keys.ROLLBACK_REQUEST: keys.ROLLBACK_TO}
"""For each request's annotation, the one that users write."""


@dataclass(frozen=True)
class Request:
    stage: str
    """Empty for a rollback."""
    revision: int
    spec: str
    """Its `spec_digest`."""
    at: str
    by: str

    def __str__(self) -> str:
        return f"{self.stage}@{self.revision} {self.spec} {self.at} {self.by}"

    @classmethod
    def on(cls, release: Release, annotation: str) -> Self | None:
        text = release.metadata.annotations.get(annotation, "")
        found = re.fullmatch(r"(\S*)@([0-9]{1,9}) (\S+) (\S+) (.*)", text, re.DOTALL)
        return cls(found[1], int(found[2]), found[3], found[4], found[5]) if found else None


def asked(release: Release, annotation: str) -> tuple[str, int] | None:
    """The stage and the revision in a user's annotation, if it is well formed."""
    stage = r"([a-z0-9-]+)@" if annotation == keys.APPROVE_STAGE else "()"
    found = re.fullmatch(rf"{stage}([0-9]{{1,9}})", release.metadata.annotations.get(annotation, "").strip())
    return (found[1], int(found[2])) if found else None


def spec_digest(release: Release) -> str:
    """Of all that a rollout goes by, but for `suspend`."""
    return names.digest(revisions.installed_digest(release), revisions.digest_of(release.spec.rollout))
