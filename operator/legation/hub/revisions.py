"""A revision: all that decides what a Release installs, as it was at one time."""

import base64
import lzma
from collections.abc import Mapping
from typing import Self

import orjson

from legation.api import keys, names
from legation.api.base import Key, Model
from legation.api.release import Artifact, Release, ReleaseSpec
from legation.errors import Failure
from legation.hub.record_format import Format

_SNAPSHOTS_LIMIT = 96 * 1024
_UNPACKED_LIMIT = 32 << 20


class Revision(Model):
    release: Key
    spec: ReleaseSpec
    """Without what only decides where and when it goes."""
    unique_name: str
    chart: Artifact
    annotated: bool
    """Whether it was to receive the credential, and so was written by somebody with the verb."""
    spire: bool

    @classmethod
    def of(cls, release: Release, unique_name: str, chart: Artifact) -> Self:
        return cls(
            release=release.key,
            spec=_installed_part(release.spec),
            unique_name=unique_name,
            chart=chart,
            annotated=release.wants_credential,
            spire=release.wants_spire,
        )

    @property
    def component_key(self) -> Key:
        return self.spec.component_version_ref.key(self.release[0])

    def as_release(self, present: Release) -> Release:
        """It gets the credential only if it was written for that, and the Release is still to have it.

        `keepOnDelete` holds from the moment that it is set, so that no rollout stands between it and a deletion.
        """
        marks = {keys.TARGET_CREDENTIAL: self.annotated and present.wants_credential, keys.SPIRE_AGENT: self.spire}
        metadata = present.metadata.model_copy(update={"annotations": {key: "true" for key in marks if marks[key]}})
        helm = self.spec.helm
        if present.spec.helm.keep_on_delete:
            helm = helm.model_copy(update={"keep_on_delete": True})
        spec = self.spec.model_copy(update={"priority": present.spec.priority, "helm": helm})
        return present.model_copy(update={"metadata": metadata, "spec": spec})


FORMAT = Format(Revision, "revision.v1.json", "release spec uniqueName chart annotated spire")


def digest_of(content: Model | None) -> str:
    """Defaults are left out, so that a field that is added later starts no rollout."""
    whole = content and content.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return names.digest(orjson.dumps(whole, option=orjson.OPT_SORT_KEYS).decode(), length=32)


def installed_digest(release: Release) -> str:
    """Of the part of a revision that is in the Release itself."""
    return names.digest(digest_of(_installed_part(release.spec)), f"{release.wants_credential} {release.wants_spire}")


def pack_snapshots(revisions: Mapping[int, Revision]) -> str | None:
    """For `status.snapshots`: as many of the newest as fit. They are much alike, so all take little more than one."""
    kept = sorted(revisions)
    while kept:
        packed = lzma.compress(orjson.dumps({str(number): revisions[number].wire() for number in kept}), preset=1)
        if len(packed) <= _SNAPSHOTS_LIMIT:
            return base64.b64encode(packed).decode()
        kept = kept[(len(kept) + 1) // 2 :]
    return None


def unpack_snapshots(release: Release) -> dict[int, Revision]:
    if not (packed := release.status.snapshots):
        return {}
    try:
        text = lzma.LZMADecompressor(memlimit=_UNPACKED_LIMIT).decompress(base64.b64decode(packed), _UNPACKED_LIMIT)
        return {int(number): Revision.model_validate(body) for number, body in orjson.loads(text).items()}
    except (lzma.LZMAError, ValueError):
        raise Failure(f"status.snapshots of Release {release.key[1]} is damaged; is the operator running?") from None


def _installed_part(spec: ReleaseSpec) -> ReleaseSpec:
    return spec.model_copy(update={"priority": 0, "suspend": False, "rollout": None, "values": spec.values or None})
